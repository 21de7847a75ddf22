#include "runtime/graph_cache.h"

#include <algorithm>

#include "support/log.h"

namespace offramp {
namespace {

// Another thread can spoil a capture, by waiting for the whole GPU, so one failure is not final.
constexpr int kMaxFailedCaptures = 3;

}  // namespace

Runners create_runners(const Plan::Stage& stage) {
  Runners runners;
  for (const Plan::Step& step : stage.steps) runners.push_back(step.executable->create_runner());
  return runners;
}

Gpu::Replay try_capturing(Gpu& gpu, const Runners& runners, Stream stream, const Enqueue& enqueue,
                          int& failures) {
  if (failures >= kMaxFailedCaptures) return nullptr;
  const auto current = gpu.make_current();
  const auto can_capture = [&](const auto& runner) { return runner->can_capture(stream); };
  if (!std::ranges::all_of(runners, can_capture)) {
    log(LogLevel::Info, "a region cannot be captured in a CUDA graph");
    failures = kMaxFailedCaptures;
    return nullptr;
  }
  try {
    return gpu.capture([&](Stream capturing) { enqueue(runners, capturing, true); });
  } catch (const Error& error) {
    log(LogLevel::Info, "capturing a CUDA graph failed: {}", error.what());
    ++failures;
    return nullptr;
  }
}

GraphCache::Entry& GraphCache::entry_for(const Bindings& sizes, Stream stream) {
  auto entry = std::ranges::find(entries_, sizes, &Entry::sizes);
  if (entry == entries_.end()) {
    // Runners are dear to create. Those of a shape that came only once, or longest ago, move on.
    entry = std::ranges::find_if(entries_, [](const Entry& other) { return !other.repeated; });
    if (entry == entries_.end() && entries_.size() == kMaxShapes) --entry;
    if (entry == entries_.end()) {
      entry = entries_.insert(entry, {.runners = create_runners(stage_)});
    } else {
      gpu_.synchronize(stream);  // Their earlier work may still be queued.
    }
    if (!entry->repeated && entry->addresses) remember(entry->sizes);
    *entry = {.sizes = sizes, .runners = std::move(entry->runners)};
    entry->repeated = std::ranges::count(passed_, sizes) > 0;
  } else {
    entry->repeated = true;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  return *entry;
}

void GraphCache::remember(const Bindings& sizes) {
  if (passed_.size() == kMaxShapes) passed_.pop_front();
  passed_.push_back(sizes);
}

const Gpu::Replay& GraphCache::run(const Bindings& sizes, const std::vector<void*>& addresses,
                                   Stream stream, const Enqueue& enqueue) {
  Entry& entry = entry_for(sizes, stream);
  if (entry.addresses != addresses || entry.scratch_generation != scratch_.generation()) {
    entry.graph = nullptr;
  } else if (!entry.graph) {
    entry.graph = try_capturing(gpu_, entry.runners, stream, enqueue, entry.failed_captures);
    if (entry.graph) log(LogLevel::Debug, "captured a CUDA graph for {}", entry.sizes);
  }
  if (entry.graph) {
    entry.graph(stream);
    return entry.graph;
  }

  const auto current = gpu_.make_current();
  entry.addresses.reset();
  enqueue(entry.runners, stream, /*is_captured=*/false);
  entry.addresses = addresses;
  entry.scratch_generation = scratch_.generation();
  return entry.graph;
}

}  // namespace offramp

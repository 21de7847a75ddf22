#include "runtime/graph_cache.h"

#include <algorithm>

#include "support/log.h"

namespace offramp {
namespace {

// Another thread can spoil a capture, by waiting for the whole GPU, so one failure is not final.
constexpr int kMaxFailedCaptures = 3;

}  // namespace

GraphCache::Entry& GraphCache::entry_for(const Bindings& sizes, Stream stream) {
  auto entry = std::ranges::find(entries_, sizes, &Entry::sizes);
  if (entry == entries_.end()) {
    // Runners are dear to create. Those of a shape that came only once, or longest ago, move on.
    entry = std::ranges::find_if(entries_, [](const Entry& other) { return !other.repeated; });
    if (entry == entries_.end() && entries_.size() == kMaxShapes) --entry;
    if (entry == entries_.end()) {
      Runners runners;
      for (const Plan::Step& step : stage_.steps)
        runners.push_back(step.executable->create_runner());
      entry = entries_.insert(entry, {.runners = std::move(runners)});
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

void GraphCache::capture(Entry& entry, Stream stream, const Enqueue& enqueue) {
  const auto can_capture = [&](const auto& runner) { return runner->can_capture(stream); };
  if (!std::ranges::all_of(entry.runners, can_capture)) {
    log(LogLevel::Info, "an engine cannot be captured in a CUDA graph");
    entry.failed_captures = kMaxFailedCaptures;
    return;
  }
  try {
    entry.graph = gpu_.capture([&](Stream capturing) { enqueue(entry.runners, capturing); });
    log(LogLevel::Debug, "captured a CUDA graph for {}", entry.sizes);
  } catch (const Error& error) {
    log(LogLevel::Info, "capturing a CUDA graph failed: {}", error.what());
    ++entry.failed_captures;
  }
}

const Gpu::Replay& GraphCache::run(const Bindings& sizes, const std::vector<void*>& addresses,
                                   Stream stream, const Enqueue& enqueue) {
  Entry& entry = entry_for(sizes, stream);
  if (entry.addresses != addresses || entry.scratch_generation != scratch_.generation()) {
    entry.graph = nullptr;
  } else if (!entry.graph && entry.failed_captures < kMaxFailedCaptures) {
    const auto current = gpu_.make_current();
    capture(entry, stream, enqueue);
  }
  if (entry.graph) {
    entry.graph(stream);
    return entry.graph;
  }

  const auto current = gpu_.make_current();
  entry.addresses.reset();
  enqueue(entry.runners, stream);
  entry.addresses = addresses;
  entry.scratch_generation = scratch_.generation();
  return entry.graph;
}

}  // namespace offramp

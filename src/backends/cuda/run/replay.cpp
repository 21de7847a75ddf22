#include "backends/cuda/run/replay.h"

#include "support/log.h"
#include "support/replacing.h"

namespace offramp::cuda {
namespace {

// Another thread can spoil a capture, by waiting for the whole GPU, so one failure is not final.
constexpr int kMaxFailures = 3;

using Diversion = decltype(Site::divert);

}  // namespace

void Replay::note_move(std::size_t step, bool can_patch) {
  StepRecord& record = steps_[step];
  if (record.is_left_out || !has_graphs()) return;
  if (!can_patch) {
    record.is_left_out = true;
    return forget_graphs();
  }
  if (!std::exchange(record.has_moved, true)) moved_.push_back(step);
}

void Replay::forget_graphs() {
  pieces_.clear();
  for (const std::size_t step : std::exchange(moved_, {})) steps_[step].has_moved = false;
  stage_ = std::min(stage_, Stage::Seen);
}

void Replay::run(Site& site, const Enqueue& enqueue) {
  if (stage_ == Stage::Instantiating) attempt([&] { collect_instances(site.sizes); });
  if (stage_ != Stage::Ready) {
    for (std::size_t step = 0; step < steps_.size(); ++step) enqueue(step);
    if (failures_ < kMaxFailures) attempt([&] { make_headway(site, enqueue); });
    return;
  }
  patch(site, enqueue);
  for (const Piece& piece : pieces_) {
    piece.graph ? piece.graph->run(site.stream) : enqueue(piece.first_step);
  }
}

void Replay::make_headway(Site& site, const Enqueue& enqueue) {
  const bool goes_on = haste_ == Haste::AtOnce && stage_ == Stage::New;
  if (stage_ == Stage::New) {
    stage_ = Stage::Seen;
    if (!goes_on) return;
  }
  if (stage_ == Stage::Seen) {
    capture(site, enqueue);
    if (!goes_on) return;
  }
  if (stage_ != Stage::Captured) return;
  if (!goes_on && haste_ != Haste::Waiting) return instantiate(std::launch::async);
  instantiate(std::launch::deferred);
  collect_instances(site.sizes);
}

void Replay::instantiate(std::launch policy) {
  for (Piece& piece : pieces_) {
    if (piece.graph) piece.instantiating = piece.graph->instantiate(policy);
  }
  stage_ = Stage::Instantiating;
}

void Replay::collect_instances(const Bindings& sizes) {
  for (Piece& piece : pieces_) {
    if (!piece.instantiating.valid()) continue;
    if (piece.instantiating.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)
      return;
    piece.instantiating.get();
  }
  stage_ = Stage::Ready;
  log(LogLevel::Debug, "captured a CUDA graph for {}", sizes);
}

void Replay::attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    log(LogLevel::Info, "capturing a CUDA graph failed: {}", error.what());
    forget_graphs();
    ++failures_;
  }
}

void Replay::capture(Site& site, const Enqueue& enqueue) {
  for (std::size_t step = 0; step < steps_.size();) {
    Piece& piece = pieces_.emplace_back(step);
    if (steps_[step].is_left_out) {
      ++step;
      continue;
    }
    piece.graph = site.launcher.create_graph();
    piece.graph->capture([&](Stream capturing) {
      const auto launch_and_note = [&](void* kernel, const Grid& grid, std::span<void*> arguments) {
        site.launcher.launch(kernel, grid, arguments, capturing);
        steps_[step].launches.push_back(piece.graph->last_launch());
      };
      const Replacing on_stream(site.stream, capturing);
      const Replacing captured(site.is_captured, true);
      const Replacing noting(site.divert, Diversion(launch_and_note));
      for (; step < steps_.size() && !steps_[step].is_left_out; ++step) {
        steps_[step] = {.graph = piece.graph.get()};
        enqueue(step);
      }
    });
  }
  stage_ = Stage::Captured;
}

void Replay::patch(Site& site, const Enqueue& enqueue) {
  while (!moved_.empty()) {
    StepRecord& record = steps_[moved_.back()];
    auto next = record.launches.begin();
    const auto revise = [&](void* kernel, const Grid& grid, std::span<void*> arguments) {
      record.graph->revise(*next++, kernel, grid, arguments);
    };
    const Replacing revising(site.divert, Diversion(revise));
    enqueue(moved_.back());
    record.has_moved = false;
    moved_.pop_back();
  }
}

}  // namespace offramp::cuda

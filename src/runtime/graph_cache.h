#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace offramp {

/// One for each step of a stage.
using Runners = std::vector<std::unique_ptr<Runner>>;
Runners create_runners(const Plan::Stage& stage);

/// Queues a stage's work on a stream, and is told whether that is being captured.
using Enqueue = std::function<void(const Runners&, Stream, bool is_captured)>;

/// A CUDA graph that repeats the runners' last run, on `stream`. Null if capturing fails, which
/// `failures` counts, or has failed too often.
Gpu::Replay try_capturing(Gpu& gpu, const Runners& runners, Stream stream, const Enqueue& enqueue,
                          int& failures);

/// Runs one GPU stage for one caller, keeping a CUDA graph for each of the latest shapes.
///
/// A graph freezes the addresses and the state of the runners it was captured from, so each shape
/// that recurs has runners of its own. The first call with a shape runs them directly. The second
/// captures them, if no memory has moved since, and later ones only launch the graph.
class GraphCache {
 public:
  static constexpr std::size_t kMaxShapes = 16;

  GraphCache(const Plan::Stage& stage, Gpu& gpu, const Slots& scratch)
      : stage_(stage), gpu_(gpu), scratch_(scratch) {}

  /// `addresses` are those of every buffer that the stage reads or writes. Returns the graph that
  /// it launched, which is null if it ran the stage directly.
  const Gpu::Replay& run(const Bindings& sizes, const std::vector<void*>& addresses, Stream stream,
                         const Enqueue& enqueue);

 private:
  struct Entry {
    Bindings sizes;
    Runners runners;
    std::optional<std::vector<void*>> addresses;  // Of the last direct run.
    std::size_t scratch_generation = 0;
    Gpu::Replay graph;
    int failed_captures = 0;
    bool repeated = false;
  };

  Entry& entry_for(const Bindings& sizes, Stream stream);
  void remember(const Bindings& sizes);

  const Plan::Stage& stage_;
  Gpu& gpu_;
  const Slots& scratch_;
  std::list<Entry> entries_;    // The most recently used first.
  std::list<Bindings> passed_;  // The latest shapes that came once and gave up their runners.
};

}  // namespace offramp

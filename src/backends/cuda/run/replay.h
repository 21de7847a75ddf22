#pragma once

#include "backends/cuda/run/site.h"

namespace offramp::cuda {

/// Runs a schedule's steps at one set of sizes, again and again, as CUDA graphs that follow the
/// caller's tensors wherever they move.
///
/// The first runs launch each step. The second also captures the graphs, while the GPU is busy, and
/// the third has another thread instantiate them. Later, a tensor that has moved is patched into
/// the launches that touch it. A library's launches cannot be patched, so such a step is left out
/// of the graphs.
class Replay {
 public:
  using Enqueue = std::function<void(std::size_t step)>;

  /// With `Waiting`, the third run instantiates them itself. With `AtOnce`, the first does it all.
  enum class Haste { None, Waiting, AtOnce };

  Replay(std::size_t steps, Haste haste) : steps_(steps), haste_(haste) {}

  bool has_graphs() const { return !pieces_.empty(); }

  /// An operand of the step is not where it was in the last run.
  void note_move(std::size_t step, bool can_patch);

  /// Memory has moved that is not worth following.
  void forget_graphs();

  /// `enqueue` queues a step at `site`.
  void run(Site& site, const Enqueue& enqueue);

 private:
  struct StepRecord {
    bool is_left_out = false;
    bool has_moved = false;
    KernelGraph* graph = nullptr;
    std::vector<void*> launches = {};
  };

  /// Steps in a row. Without a graph, it is one that is left out.
  struct Piece {
    std::size_t first_step = 0;
    std::unique_ptr<KernelGraph> graph = nullptr;
    std::future<void> instantiating = {};  // Its end waits for the thread that does it.
  };

  enum class Stage { New, Seen, Captured, Instantiating, Ready };

  void make_headway(Site& site, const Enqueue& enqueue);
  void instantiate(std::launch policy);
  void collect_instances(const Bindings& sizes);
  void attempt(const std::function<void()>& work);
  void capture(Site& site, const Enqueue& enqueue);
  void patch(Site& site, const Enqueue& enqueue);

  std::vector<StepRecord> steps_;
  std::vector<std::size_t> moved_;
  std::vector<Piece> pieces_;
  Haste haste_;
  Stage stage_ = Stage::New;
  int failures_ = 0;
};

}  // namespace offramp::cuda

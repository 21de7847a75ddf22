#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "device/settlement.h"
#include "runtime/call_frame.h"
#include "runtime/graph_cache.h"
#include "runtime/input_history.h"
#include "runtime/states.h"

namespace offramp {

/// Runs the stages of one plan for one caller, and owns the memory and the runners for that.
///
/// A stage whose runners keep CUDA graphs of their own works on the caller's tensors where they
/// lie. Any other GPU stage gets a GraphCache, and copies of the tensors that may move.
class PlanRunner {
 public:
  /// The queue and the states must outlive its last run.
  PlanRunner(std::shared_ptr<const Plan> plan, WorkQueue& queue, const States& states,
             std::int64_t threads);
  PlanRunner(const PlanRunner&) = delete;
  PlanRunner& operator=(const PlanRunner&) = delete;
  ~PlanRunner();

  /// Takes the GPU memory for any sizes up to `largest`. If that would be more than `budget` bytes,
  /// it takes none, and returns false.
  bool reserve(const Bindings& largest, std::size_t budget);

  /// Runs the stages, and then `ending`, which may go into the last one's CUDA graph.
  void run(CallFrame& call, const std::function<void()>& ending);

  /// Where the last run left an output of the graph. A constant is given on the `wanted` device.
  const Tensor& result(std::size_t output, const CallFrame& call, Device wanted);

  /// Copies it there, unless it was written there.
  void deliver(std::size_t output, const Tensor& to, const CallFrame& call);

  /// The caller's tensor for an output.
  Tensor& destination(std::size_t output, CallFrame& call);

  /// Where the last run read an input of the graph: the caller's tensor, a copy of it, or the
  /// present state.
  const Tensor& input(std::size_t position, const CallFrame& call) const;

  const Tensor& buffer(std::size_t index) const { return *buffers_[index]; }

  /// Appends what puts back the rows that the last run wrote in states and in shared buffers,
  /// however far it came.
  void add_undoing(std::vector<Settlement::Repair>& repairs) const;

  /// For each input that the last run set aside: the copy, and the caller's tensor.
  const std::vector<std::pair<Tensor, Tensor>>& set_aside() const { return set_aside_; }

  /// A step that could not be captured if the last run were repeated, or null.
  const Plan::Step* find_uncapturable();

 private:
  struct Memory {
    Slots values;
    Slots scratch;
    Slots stand_ins;  // Two for each input: to set it aside, and to update it.
  };

  /// What it keeps for one stage.
  struct Kept {
    Runners runners = {};                                  // For direct runs.
    Runners profiling = {};                                // A profiled engine stays slow.
    std::vector<std::vector<Tensor>> inputs = {};          // Of each step. They own nothing.
    std::array<std::optional<GraphCache>, 2> graphs = {};  // For each side of the states.
    int failed_captures = 0;
    std::optional<Bindings> written_at =
        std::nullopt;  // The sizes of its last run that wrote state.
  };

  Memory& memory_on(Device device);
  const Tensor& in_slot(std::size_t index, DType dtype, const Dims& shape);
  const Tensor& stand_in(std::size_t input, std::size_t slot, Device device, const CallFrame& call);
  bool is_updated_in(const Tensor& target, const Plan::Update& update, const CallFrame& call) const;
  void place_inputs(CallFrame& call);
  void fetch(std::size_t index, const CallFrame& call);
  const Tensor& place(std::size_t index, CallFrame& call);
  void copy_from_caller(const Tensor& from, const Tensor& to, const CallFrame& call);
  const Runners& runners_of(std::size_t stage, bool profiles = false);
  void clear_records(std::size_t count, CallFrame& call, Stream stream);
  void run_steps(std::size_t stage, const Runners& runners, CallFrame& call, Bindings& sizes,
                 Stream stream, bool is_captured);
  void run_directly(std::size_t stage, CallFrame& call);
  void end_on(Stream stream, const std::function<void()>& ending);
  bool run_in_new_graph(std::size_t stage, CallFrame& call, const std::function<void()>& ending);
  void run_in_cached_graph(std::size_t stage, CallFrame& call, const std::function<void()>& ending);

  std::shared_ptr<const Plan> plan_;
  WorkQueue& queue_;
  const States& states_;
  std::int64_t threads_;
  std::vector<Kept> kept_;
  Memory host_memory_;
  std::optional<Memory> gpu_memory_;
  std::map<std::size_t, Tensor> uploaded_outputs_;  // The constants among them.

  // For each of the plan's buffers.
  std::vector<const Tensor*> buffers_;  // Where it is in this run.
  std::vector<Tensor> slot_views_;
  std::vector<InputHistory> histories_;

  std::map<std::size_t, Tensor> stand_ins_;  // For some of the inputs, by position.
  std::vector<std::pair<Tensor, Tensor>> set_aside_;
  std::vector<const Tensor*> updated_in_place_;  // The caller's tensor for each input that is.
  Bindings sizes_;
  std::size_t writes_made_ = 0;
};

}  // namespace offramp

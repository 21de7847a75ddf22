#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/graph_cache.h"
#include "runtime/input_history.h"
#include "runtime/keeping.h"
#include "runtime/latest_plan.h"
#include "runtime/plan.h"
#include "runtime/signature.h"
#include "runtime/states.h"
#include "runtime/status.h"

namespace offramp {

/// Carries out a Plan for one caller. It is what a Context holds.
class Executor {
 public:
  struct Settings {
    std::optional<Stream> stream = std::nullopt;
    std::int64_t threads = 0;
    Gpu* gpu = nullptr;  ///< Null for the machine's `device`, which is looked for when needed.
    bool freezes_state = false;      ///< Whether every call starts from the initial state.
    bool ignores_faults = false;     ///< For a trial, whose made-up data may well have some.
    bool waits_for_verdict = false;  ///< Even in a call that could return before its work is done.
    Bindings sizes = {};  ///< For a part of a model, whose inputs need not carry its sizes.
    int device = 0;
    std::vector<ShapeRanges> profiles = {};  ///< If there are any, a call must fit one.

    /// If it is set, each call runs the plan that is there when it starts.
    std::shared_ptr<const LatestPlan> latest = nullptr;

    /// Asked when a call that waited has results that are not finite, with all the graph's inputs
    /// and the caller's outputs on the host. If it is set and says no, the call stands.
    std::function<bool(const std::shared_ptr<const Plan>&, const NamedTensors& inputs,
                       const NamedTensors& outputs)>
        has_overflowed = nullptr;

    std::shared_ptr<KeptForGraphs> kept_for_graphs = std::make_shared<KeptForGraphs>();
  };

  /// Gives GPU memory for a fresh output, which must be safe to write on the executor's stream.
  /// Whoever passes one also sees to it that the inputs last until that stream has read them.
  using Allocator = std::function<Tensor(DType, const Dims&)>;

  Executor(std::shared_ptr<const Plan> plan, Settings settings);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  NamedTensors run(const NamedTensors& inputs, const Allocator& allocator = nullptr);
  std::vector<Tensor> run_in_order(std::span<const Tensor> inputs,
                                   const Allocator& allocator = nullptr);
  void bind(const NamedTensors& inputs, const NamedTensors& outputs);
  void run_bound();
  void reset();
  Stream stream();

  /// Waits for its caller's calls, and fails if one had a fault.
  void wait();

  /// The faults of later calls go there.
  void switch_caller(std::shared_ptr<Status> status);

  /// Shares the state of an executor that will never run again.
  void inherit_state(const Executor& other);

  /// Moves to another stream, or to its own, once the work on the present one is done.
  void switch_stream(std::optional<Stream> stream);

  /// Runs with no CUDA graph, and gives the times of each region's parts. A region that cannot tell
  /// them apart has one time, with no name.
  std::vector<std::vector<LayerTime>> profile(const NamedTensors& inputs);

 private:
  /// The caller's side of one run.
  struct Call {
    Signature::Arguments arguments;
    std::vector<std::optional<Tensor>> outputs;  // By position in the graph. Fresh if not given.
    Device fresh_device = Device::Host;
    Allocator allocator = nullptr;
    bool is_bound = false;  // Whether its GPU addresses will come again, so a graph may hold them.
    std::vector<std::vector<LayerTime>>* times = nullptr;  // Set to profile it.
    bool returns_early = false;  // Whether it leaves its work queued on the caller's stream.
    bool is_recorded = false;    // Whether that work goes into the caller's CUDA graph.
    std::int32_t verdict = 0;    // If the host found it.
  };

  /// All that a bound call queues, if the next can queue the same and need do nothing else.
  using Script = std::optional<std::vector<Gpu::Replay>>;

  struct Memory {
    Slots values;
    Slots scratch;
  };

  void adopt(std::shared_ptr<const Plan> plan);
  void catch_up();
  States carried_over_to(const Plan& plan);
  Call bound_call(const NamedTensors& inputs, const NamedTensors& outputs) const;
  Gpu& gpu();
  Memory& memory_on(Device device);
  void expect_our_gpu(std::string_view role, const NamedTensors& tensors);
  bool can_return_early(const Call& call) const;
  void execute(Call& call);
  void run_stages(Call& call);
  void abandon_call();
  void set_states();
  void provide_states(Call& call);
  void fetch(std::size_t index, const Call& call);
  Tensor place(std::size_t index, Call& call);
  Tensor& destination(std::size_t output, Call& call);
  void run_step(const Plan::Step& step, Runner& runner, Call& call, Bindings& sizes, Device device,
                Stream stream);
  std::vector<LayerTime> time_step(Runner& runner, Frame& frame, Device device);
  void run_directly(const Plan::Stage& stage, Call& call);
  bool delivers_in_graph(const Call& call) const;
  void run_captured(const Plan::Stage& stage, Call& call);
  const Tensor& source_of(std::size_t output, const Call& call, Device wanted);
  void deliver(Call& call);
  void copy(const Tensor& from, const Tensor& to);
  void copy_from_caller(const Tensor& from, const Tensor& to, const Call& call);
  void queue(Gpu::Replay work);
  void finish_copies();
  void commit_state();
  void finish_call(Call& call);

  // In executor_verdicts.cpp.
  void prepare_stop();
  void clear_stop();
  void queue_verdict(Call& call);
  void queue_settlement(const Tensor& verdict, Call& call);
  void raise_earlier_fault();
  void raise_present_fault(Call& call);
  bool has_overflowed(Call& call);

  // In executor_recording.cpp.
  std::shared_ptr<void> join_capture();
  void expect_recordable(const Call& call) const;
  void rehearse(Call& call);
  void record(Call& call);

  std::shared_ptr<const Plan> plan_;
  Settings settings_;
  std::unique_ptr<const Signature> signature_;
  std::shared_ptr<void> own_stream_;
  Memory host_memory_;
  std::optional<Memory> gpu_memory_;
  std::map<const Plan::Step*, std::unique_ptr<Runner>> direct_runners_;
  std::map<const Plan::Step*, std::unique_ptr<Runner>> profiling_runners_;
  std::array<std::map<const Plan::Stage*, GraphCache>, 2> graphs_;  // For each side of the states.
  std::map<std::size_t, Tensor> uploaded_outputs_;                  // The constants among them.
  States states_;
  bool states_are_set_ = false;
  std::optional<std::pair<NamedTensors, NamedTensors>> bound_tensors_;  // Inputs and outputs.
  std::optional<Call> bound_;            // Those as a call of the present plan.
  std::array<Script, 2> scripts_;        // For each side of the states.
  std::vector<InputHistory> histories_;  // For each of the plan's buffers.
  KeptForStream kept_;

  std::optional<std::size_t> verdict_;  // Its position among the graph's outputs.
  std::shared_ptr<Status> status_ = std::make_shared<Status>();
  MappedWord present_verdict_;  // That of a call that waits.
  Tensor stop_;                 // These two are a Settlement's.
  MappedWord stop_for_host_;

  std::vector<Tensor> buffers_;  // Where each of the plan's buffers is in this run.
  Bindings sizes_;
  Script script_;
  bool has_queued_work_ = false;
  bool has_left_work_ = false;  // Whether an earlier call returned before its work was done.
  bool host_awaits_copy_ = false;
};

}  // namespace offramp

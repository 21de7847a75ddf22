#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/latest_plan.h"
#include "runtime/plan_runner.h"
#include "runtime/stretcher.h"
#include "runtime/verdicts.h"

namespace offramp {

class OptionalInputs;

/// Carries out a Plan for one caller. It is what a Context holds.
class Executor {
 public:
  struct Settings {
    std::optional<Stream> stream = std::nullopt;
    std::int64_t threads = 0;
    Gpu* gpu = nullptr;  ///< Null for the machine's `device`, which is looked for when needed.

    /// Whether a state that calls replace stays as it began. What they write in place does not.
    bool freezes_state = false;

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

    /// Where random numbers start. With none it is at the model's own seed, or else anywhere. With
    /// the default, all executors draw alike, and so can be compared.
    std::optional<std::int64_t> seed = 0;

    std::vector<passes::InputAxes> stretchable = {};  ///< As a `Stretcher` takes them.

    /// Plans with some extents fixed at 1. A call runs the first whose fixed extents it has.
    std::vector<std::shared_ptr<const Plan>> alternatives = {};

    /// If it is set, it completes the inputs that a call gives by name.
    std::shared_ptr<const OptionalInputs> optional_inputs = nullptr;

    /// The plan for the calls that have more inputs than the usual one takes.
    std::shared_ptr<const Plan> with_defaults = nullptr;
  };

  using Allocator = OutputAllocator;

  Executor(std::shared_ptr<const Plan> plan, Settings settings);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Does now, as far as it can, what would make a first call or a larger one slow on a GPU.
  void prepare();

  /// The inputs and the results are in the order of the Signature's. The caller is about to copy
  /// each output of `written_back` over its input, so that the result may be that input, updated in
  /// place.
  std::vector<Tensor> run_in_order(std::span<const Tensor> inputs,
                                   const Allocator& allocator = nullptr,
                                   std::span<const CallFrame::Shared> written_back = {});

  /// As `run_in_order`, into buffers that the caller finds for each call. One whose shape follows
  /// from those of the inputs may start where an input does. It returns when they are written.
  void run_to(std::span<const Tensor> inputs, const OutputFinder& finder);

  /// As that takes them, with those that the call may leave out. Fails on a wrong name.
  std::vector<Tensor> in_order(const NamedTensors& inputs) const;

  NamedTensors run(const NamedTensors& inputs, const Allocator& allocator = nullptr);
  void bind(const NamedTensors& inputs, const NamedTensors& outputs);
  void run_bound();

  /// As `run_in_order`, into buffers as `bind` takes them. They are checked only when an input's
  /// shape changes. With `times`, it is profiled.
  void run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                std::vector<std::vector<LayerTime>>* times = nullptr);

  Stream stream() { return queue_.stream(); }

  /// Waits for its caller's calls, and fails if one had a fault.
  void wait() { verdicts_.wait(); }

  /// These are as in a Context.
  void reset();
  void reset(std::span<const std::int64_t> rows, std::span<const std::string> named);
  std::vector<Port> states() const { return state_ports(*plan_->graph); }
  Tensor state(const std::string& name, Device device);
  void set_state(const std::string& name, const Tensor& value);

  /// The faults of later calls go there.
  void switch_caller(std::shared_ptr<Status> status) { verdicts_.switch_caller(std::move(status)); }

  /// Moves to another stream, or to its own, once the work on the present one is done.
  void switch_stream(std::optional<Stream> stream) { queue_.switch_stream(stream); }

  /// Takes over the state of an executor that will never run again, as its last whole call left it.
  void inherit_state(const Executor& other);

  /// Runs with no CUDA graph, and gives the times of each region's parts. A region that cannot tell
  /// them apart has one time, with no name.
  std::vector<std::vector<LayerTime>> profile(const NamedTensors& inputs);

 private:
  struct Binding {
    NamedTensors inputs;
    NamedTensors outputs;
    std::optional<CallFrame> call = std::nullopt;   // Those as a call of the present plan.
    std::array<WorkQueue::Script, 2> scripts = {};  // For each side of the states.
    bool stretches = false;

    /// Any other call may move the memory that its scripts rely on.
    void interrupt();
  };

  void adopt(std::shared_ptr<const Plan> plan);
  void catch_up();
  void choose_plan(std::span<const Tensor> inputs);
  std::optional<std::vector<Tensor>> stretched(std::span<const Tensor> inputs,
                                               Stretcher& stretcher);
  CallFrame& plain_call(std::span<const Tensor> inputs);
  void rehearse_first_calls();
  void provide_states();
  void expect_our_gpu(std::string_view role, const std::string& name, const Tensor& tensor);
  void expect_our_gpu(std::span<const Tensor> inputs);
  void bind_call(Binding& binding);
  bool can_return_early(const CallFrame& call) const;
  std::shared_ptr<void> join_capture();
  void execute(CallFrame& call);
  void replay(const std::vector<Gpu::Replay>& script, CallFrame& call);
  void run_plan(PlanRunner& runner, CallFrame& call);
  void pass_verdict(PlanRunner& runner, CallFrame& call);
  void finish_call(CallFrame& call);
  void raise_present_fault(CallFrame& call);
  bool has_overflowed(CallFrame& call);
  void undo_writes(const PlanRunner& runner);
  void rehearse(PlanRunner& runner, CallFrame& call);
  void record(CallFrame& call);

  Settings settings_;
  WorkQueue queue_;
  Verdicts verdicts_{queue_};
  States states_;
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<const Plan> general_plan_;  // For the calls that no alternative takes.
  std::unique_ptr<const Signature> signature_;
  CallFrame plain_;  // The last call with its own inputs, whose memory the next uses again.
  std::vector<const void*> checked_addresses_;  // Of its inputs.
  CallFrame into_;                              // The last that came with its outputs too.
  std::optional<Binding> binding_;
  bool is_in_call_ = false;
  Stretcher plain_stretcher_;
  Stretcher bound_stretcher_;
  std::map<const Plan*, std::unique_ptr<PlanRunner>> idle_runners_;
  std::unique_ptr<PlanRunner> runner_;  // It goes first, and waits for the work that uses the rest.
};

}  // namespace offramp

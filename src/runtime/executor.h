#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/graph_cache.h"
#include "runtime/latest_plan.h"
#include "runtime/plan.h"
#include "runtime/signature.h"
#include "runtime/states.h"

namespace offramp {

/// Carries out a Plan for one caller. It is what a Context holds.
class Executor {
 public:
  struct Settings {
    std::optional<Stream> stream = std::nullopt;
    std::int64_t threads = 0;
    Gpu* gpu = nullptr;  ///< Null for the machine's `device`, which is looked for when needed.
    bool freezes_state = false;  ///< Whether every call starts from the initial state.
    Bindings sizes = {};         ///< For a part of a model, whose inputs need not carry its sizes.
    int device = 0;
    std::vector<ShapeRanges> profiles = {};  ///< If there are any, a call must fit one.

    /// If it is set, each call runs the plan that is there when it starts.
    std::shared_ptr<const LatestPlan> latest = nullptr;
  };

  /// Gives GPU memory for a fresh output, which must be safe to write on the executor's stream.
  using Allocator = std::function<Tensor(DType, const Dims&)>;

  Executor(std::shared_ptr<const Plan> plan, Settings settings);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  NamedTensors run(const NamedTensors& inputs, const Allocator& allocator = nullptr);
  void bind(const NamedTensors& inputs, const NamedTensors& outputs);
  void run_bound();
  void reset();
  Stream stream();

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
  void execute(Call& call);
  void run_stages(Call& call);
  void abandon_call();
  void provide_states(Call& call);
  void fetch(std::size_t index, const Call& call);
  Tensor place(std::size_t index, Call& call);
  Tensor& destination(std::size_t output, Call& call);
  void run_step(const Plan::Step& step, Runner& runner, Call& call, Bindings& sizes, Device device,
                Stream stream);
  std::vector<LayerTime> time_step(Runner& runner, Frame& frame, Device device);
  void run_directly(const Plan::Stage& stage, Call& call);
  void run_captured(const Plan::Stage& stage, Call& call);
  const Tensor& source_of(std::size_t output, const Call& call, Device wanted);
  void deliver(Call& call);
  void copy(const Tensor& from, const Tensor& to);
  void finish_copies();
  void finish_call();
  void check_verdict();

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
  std::optional<std::size_t> verdict_;  // The state that tells of an index out of range.
  bool states_are_set_ = false;
  std::optional<std::pair<NamedTensors, NamedTensors>> bound_tensors_;  // Inputs and outputs.
  std::optional<Call> bound_;      // Those as a call of the present plan.
  std::array<Script, 2> scripts_;  // For each side of the states.

  std::vector<Tensor> buffers_;  // Where each of the plan's buffers is in this run.
  Bindings sizes_;
  Script script_;
  bool has_queued_work_ = false;
  bool has_left_work_ = false;  // Whether an earlier call returned before its work was done.
  bool host_awaits_copy_ = false;
};

}  // namespace offramp

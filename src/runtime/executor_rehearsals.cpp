// Calls that leave no trace: before the first real one, and before a caller's CUDA graph records
// one.

#include "runtime/executor.h"
#include "runtime/preparation.h"
#include "support/log.h"

namespace offramp {
namespace {

using Kind = CallFrame::Kind;

constexpr std::string_view kNoCapture = "this call cannot be captured in a CUDA graph";

void expect_recordable(const Plan& plan, const CallFrame& call, bool waits_for_verdict) {
  for (const Plan::Stage& stage : plan.stages) {
    require(stage.is_captured, "{}, since it {} in the region {}", kNoCapture,
            stage.device == Device::Host ? "runs on the CPU" : "needs the host",
            in_quotes(stage.steps[0].name));
  }
  require(!waits_for_verdict || !plan.verdict, "{}, since the option checked makes it wait",
          kNoCapture);
  require(call.returns_early && call.reads_only_the_gpu(),
          "{}, since some of its tensors are not on the GPU", kNoCapture);
}

}  // namespace

void Executor::prepare() {
  if (!plan_->uses_gpu()) return;
  const std::shared_ptr<void> capture = join_capture();
  reserve_for_stated_sizes(*runner_, *plan_->graph, queue_.gpu());
  try {
    // The caller's stream may be busy, or captured.
    queue_.divert(queue_.own_stream(), [&] {
      provide_states();
      verdicts_.warm_up(*plan_);
      queue_.finish_call();
      rehearse_first_calls();
    });
  } catch (const Error& error) {
    log(LogLevel::Info, "the first call could not be rehearsed: {}", error.what());
  }
}

// The first has its tensors on the host, and each other has them at new addresses on the GPU. That
// takes the runners as far as a CUDA graph that follows the caller's tensors.
void Executor::rehearse_first_calls() {
  const std::optional<Bindings> sizes = harmless_sizes(*plan_, queue_.gpu());
  if (!sizes) return;
  // A frozen stage's graph would serve only these sizes.
  const bool are_graphs_of_use = sizes->empty() || !plan_->stages[0].is_frozen();
  std::vector<std::vector<Tensor>> inputs;
  std::vector<CallFrame> calls(are_graphs_of_use ? 4 : 1, {.outputs = plain_.outputs});
  for (CallFrame& call : calls) {
    call.fresh_device = inputs.empty() ? Device::Host : Device::Gpu;
    inputs.push_back(zero_inputs(*plan_, *sizes, call.fresh_device, queue_));
    signature_->update(call.arguments, inputs.back(), settings_.sizes);
    rehearse(*runner_, call);
  }
}

void Executor::rehearse(PlanRunner& runner, CallFrame& call) {
  const auto deliver = [&] {
    for (std::size_t output = 0; output < plan_->outputs.size(); ++output) {
      runner.result(output, call, Device::Gpu);
    }
  };
  const auto leave_no_trace = [&] {
    undo_writes(runner);
    queue_.finish_call();
  };
  try {
    runner.run(call, deliver);
  } catch (...) {
    leave_no_trace();
    throw;
  }
  leave_no_trace();
}

void Executor::record(CallFrame& call) {
  expect_recordable(*plan_, call, settings_.waits_for_verdict);
  if (binding_) binding_->interrupt();

  // The graph freezes memory and runners, so it gets its own, which no later call touches.
  const auto runner = std::make_shared<PlanRunner>(plan_, queue_, states_, settings_.threads);
  settings_.kept_for_graphs->add(runner);

  // Runners allocate and compile when they first meet a shape, which no graph can hold. What they
  // read is not there yet, and what they write is nobody's.
  if (!states_.empty()) queue_.finish_before_capture();
  CallFrame recorded = call;
  recorded.kind = Kind::Rehearsed;
  const std::shared_ptr<void> stream = queue_.gpu().create_stream();
  queue_.divert(stream.get(), [&] {
    provide_states();
    rehearse(*runner, recorded);
    if (const Plan::Step* step = runner->find_uncapturable()) {
      fail("{}, since the region {} cannot", kNoCapture, in_quotes(step->name));
    }
  });
  states_.pin();

  recorded.kind = Kind::Recorded;
  queue_.divert(queue_.stream(), [&] {
    run_plan(*runner, recorded);
    states_.commit(queue_);
  });
  call.outputs = recorded.outputs;
  settings_.kept_for_graphs->add(std::make_shared<States>(states_));
  settings_.kept_for_graphs->add(verdicts_.memory());
}

}  // namespace offramp

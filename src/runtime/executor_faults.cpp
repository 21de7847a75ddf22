// How a call ends: its verdict is heard, and its state is kept or put back.

#include <algorithm>
#include <ranges>

#include "runtime/executor.h"

namespace offramp {

void Executor::pass_verdict(PlanRunner& runner, CallFrame& call) {
  const Tensor& verdict = runner.result(plan_->verdict.value(), call, Device::Host);
  if (!call.returns_early || verdict.device() == Device::Host) return verdicts_.read(verdict);
  if (settings_.ignores_faults) return verdicts_.settle_unheard(verdict);
  Verdicts::Repairs repairs;
  for (const std::size_t output : signature_->output_positions()) {
    if (std::ranges::count(call.shared, output, &CallFrame::Shared::output) > 0) continue;
    if (const auto repair = spoiling(runner.destination(output, call))) repairs.push_back(*repair);
  }
  for (const auto& [copy, given] : runner.set_aside()) {
    repairs.push_back({given.data(), copy.data(), copy.byte_count()});
  }
  for (const std::size_t state : states_.replaced()) {
    const Tensor& present = states_.present(state);
    repairs.push_back({states_.next(state).data(), present.data(), present.byte_count()});
  }
  runner.add_undoing(repairs);
  verdicts_.settle(*plan_, verdict, std::move(repairs));
}

void Executor::finish_call(CallFrame& call) {
  const auto finish_work = [&] { call.returns_early ? verdicts_.leave() : queue_.finish_call(); };
  finish_work();
  try {
    if (plan_->verdict && !settings_.ignores_faults) raise_present_fault(call);
  } catch (...) {
    undo_writes(*runner_);
    queue_.finish_all();
    throw;
  }
  if (!settings_.freezes_state) states_.commit(queue_);
  finish_work();
}

void Executor::raise_present_fault(CallFrame& call) {
  const std::int32_t code = verdicts_.take();
  if (!call.returns_early) verdicts_.raise_earlier();
  if (code == 0) return;
  const passes::Fault& fault = passes::fault_of(*plan_->faults, code);
  if (!fault.is_overflow || has_overflowed(call)) fail("{}", fault.message);
}

bool Executor::has_overflowed(CallFrame& call) {
  if (!settings_.has_overflowed) return true;
  const auto on_host = [&](const Tensor& tensor) {
    Tensor copied(tensor.dtype(), tensor.shape());
    queue_.copy(tensor, copied);
    return copied;
  };
  NamedTensors inputs;
  for (const Value* input : plan_->graph->inputs()) {
    inputs.emplace_back(input->name, on_host(runner_->input(inputs.size(), call)));
  }
  NamedTensors outputs;
  for (const std::size_t output : signature_->output_positions()) {
    outputs.emplace_back(plan_->graph->outputs()[output].name,
                         on_host(runner_->destination(output, call)));
  }
  // The call may yet stand, so only these copies lose what it wrote.
  for (const Plan::Write& write : std::views::reverse(plan_->writes)) {
    const Tensor replaced = on_host(runner_->buffer(write.replaced));
    const Tensor places = on_host(runner_->buffer(write.places));
    queue_.finish_copies();
    repair_on_host(putting_back(replaced, places, inputs[write.input].second));
  }
  queue_.finish_copies();
  return settings_.has_overflowed(plan_, inputs, outputs);
}

void Executor::undo_writes(const PlanRunner& runner) {
  for (const auto& [copy, given] : runner.set_aside()) queue_.copy(copy, given);
  Settlement undoing;
  runner.add_undoing(undoing.repairs);
  if (undoing.repairs.empty()) return;
  if (!plan_->uses_gpu()) return void(std::ranges::for_each(undoing.repairs, repair_on_host));
  queue_.add([&gpu = queue_.gpu(), undoing](Stream stream) { gpu.settle(undoing, stream); });
}

}  // namespace offramp

// Making, resetting, reading and writing an executor's state between calls.

#include "runtime/executor.h"

namespace offramp {

void Executor::provide_states() {
  if (plan_->graph->states().empty()) return;
  verdicts_.prepare(*plan_);
  if (!states_.empty()) return;
  States states(*plan_, queue_);
  states.reset(*plan_->graph, queue_, settings_.seed);
  states_ = std::move(states);
}

void Executor::inherit_state(const Executor& other) {
  states_ = other.states_;
  if (other.is_in_call_ && !plan_->uses_gpu()) undo_writes(*other.runner_);
}

void Executor::reset() {
  catch_up();
  states_.reset(*plan_->graph, queue_, settings_.seed);
  verdicts_.leave();
}

void Executor::reset(std::span<const std::int64_t> rows, std::span<const std::string> named) {
  catch_up();
  provide_states();
  states_.reset_rows(*plan_->graph, rows, named, queue_);
  verdicts_.leave();
}

Tensor Executor::state(const std::string& name, Device device) {
  catch_up();
  const std::size_t state = find_state(*plan_->graph, name);
  provide_states();
  const Tensor& present = states_.present(state);
  Gpu* gpu = device == Device::Gpu ? &queue_.gpu() : nullptr;
  Tensor copied = allocate_tensor(present.dtype(), present.shape(), gpu);
  queue_.copy(present, copied);
  queue_.finish_call();
  return copied;
}

void Executor::set_state(const std::string& name, const Tensor& value) {
  catch_up();
  const std::size_t state = find_state(*plan_->graph, name);
  const Type& type = plan_->graph->inputs()[plan_->graph->states()[state].input]->type;
  require(type_of(value) == type, "state {} is {}, but the value for it is {}", in_quotes(name),
          type, type_of(value));
  require(value.data() != nullptr || value.element_count() == 0,
          "the value for state {} has no memory", in_quotes(name));
  expect_our_gpu("the value for state", name, value);
  provide_states();
  queue_.copy(value, states_.present(state));
  queue_.finish_call();
}

}  // namespace offramp

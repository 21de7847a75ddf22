// What an Executor does about the verdict of a plan that has checks.

#include "device/settlement.h"
#include "runtime/executor.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

/// A byte that makes NaN of the type, if it is repeated.
std::optional<std::uint8_t> nan_byte(DType dtype) {
  if (dtype == DType::Float8E4M3Fnuz || dtype == DType::Float8E5M2Fnuz) return 0x80;
  return is_float(dtype) && bit_width(dtype) >= 8 ? std::optional(0xff) : std::nullopt;
}

}  // namespace

void Executor::switch_caller(std::shared_ptr<Status> status) {
  if (status == status_) return;
  if (has_left_work_ && verdict_) kept_.add(status_, stream(), gpu());
  status_ = std::move(status);
}

void Executor::wait() {
  status_->wait();
  raise_earlier_fault();
}

void Executor::clear_stop() {
  static constexpr std::int32_t kZero = 0;
  gpu().copy(stop_.data(), &kZero, sizeof kZero, stream());
  gpu().synchronize(stream());
  stop_for_host_.take();
}

void Executor::raise_earlier_fault() {
  // The GPU sets the stop before the status, so they are read in the other order.
  const bool has_fault = status_->has_fault();
  if (stop_for_host_.is_set()) clear_stop();
  if (has_fault) status_->raise();
}

void Executor::prepare_stop() {
  if (!verdict_ || !plan_->uses_gpu() || stop_.data() != nullptr) return;
  stop_ = allocate_tensor(DType::Int32, {1}, &gpu());
  clear_stop();
}

void Executor::queue_settlement(const Tensor& verdict, Call& call) {
  Settlement settlement = {verdict.data<std::int32_t>()};
  if (settings_.ignores_faults) {
    settlement.status = present_verdict_.address(gpu());
    return queue([&gpu = gpu(), settlement](Stream stream) { gpu.settle(settlement, stream); });
  }
  settlement.status = status_->word_for(*plan_, gpu());
  for (const std::size_t output : signature_->output_positions()) {
    const Tensor& tensor = destination(output, call);
    if (const std::optional<std::uint8_t> fill = nan_byte(tensor.dtype())) {
      settlement.repairs.push_back(
          {.to = tensor.data(), .bytes = tensor.byte_count(), .fill = *fill});
    }
  }
  if (!states_.empty()) {
    settlement.stop = stop_.data<std::int32_t>();
    settlement.stop_for_host = stop_for_host_.address(gpu());
  }
  for (const auto& [present, next] : states_.changing()) {
    settlement.repairs.push_back({next.data(), present.data(), next.byte_count()});
  }
  queue([&gpu = gpu(), settlement](Stream stream) { gpu.settle(settlement, stream); });
}

void Executor::queue_verdict(Call& call) {
  const Tensor& verdict = source_of(verdict_.value(), call, Device::Host);
  if (verdict.device() == Device::Host) {
    script_.reset();
    call.verdict = *verdict.data<std::int32_t>();
  } else if (call.returns_early) {
    queue_settlement(verdict, call);
  } else {
    queue([&gpu = gpu(), to = present_verdict_.address(gpu()), from = verdict.data()](
              Stream stream) { gpu.copy(to, from, sizeof(std::int32_t), stream); });
  }
}

bool Executor::has_overflowed(Call& call) {
  if (!settings_.has_overflowed) return true;
  provide_states(call);
  const auto on_host = [&](const Tensor& tensor) {
    Tensor copied(tensor.dtype(), tensor.shape());
    copy(tensor, copied);
    return copied;
  };
  NamedTensors inputs;
  for (const Value* input : plan_->graph->inputs()) {
    inputs.emplace_back(input->name, on_host(call.arguments.inputs[inputs.size()]));
  }
  NamedTensors outputs;
  for (const std::size_t output : signature_->output_positions()) {
    outputs.emplace_back(plan_->graph->outputs()[output].name, on_host(destination(output, call)));
  }
  finish_copies();
  return settings_.has_overflowed(plan_, inputs, outputs);
}

void Executor::raise_present_fault(Call& call) {
  if (settings_.ignores_faults) return;
  const std::int32_t code =
      std::exchange(call.verdict, 0) | (call.returns_early ? 0 : present_verdict_.take());
  if (!call.returns_early) raise_earlier_fault();
  if (code == 0) return;
  const passes::Fault& fault = passes::fault_of(*plan_->faults, code);
  if (fault.is_overflow && !has_overflowed(call)) return;
  if (std::exchange(has_left_work_, false)) gpu().synchronize(stream());
  fail("{}", fault.message);
}

}  // namespace offramp

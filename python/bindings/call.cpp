#include "bindings/call.h"

#include "bindings/arrays.h"
#include "bindings/python_lock.h"
#include "compiler/backends.h"
#include "tensor/dtype.h"

namespace offramp::python {

std::shared_ptr<const Plan> plan_at_hand(CompiledModel& model) {
  const Interruptible unlocked;
  return targets_this_machine(model.options()) ? model.running_plan() : nullptr;
}

bool only_launches(CompiledModel& model) {
  const std::shared_ptr<const Plan> plan = plan_at_hand(model);
  return plan && plan->is_one_graph() && plan->stages[0].keeps_graphs && !model.options().checked;
}

Call::Call(Lender lender, std::span<const nb::object> values)
    : lender_(std::move(lender)), values_(values) {
  for (const nb::object& value : values) {
    PyTorch* torch = PyTorch::of(value);
    const std::optional<int> gpu = torch != nullptr ? torch->gpu_of(value) : std::nullopt;
    if (!gpu) continue;
    torch_ = torch;
    gpu_ = *gpu;
    torch_stream_ = torch->current_stream(*gpu);
    break;
  }
}

Call::Call(const HeldExecutor& context, std::span<const nb::object> values)
    : Call(nullptr, values) {
  executor_ = context.executor;
  if (!torch_stream_ || torch_stream_ == executor_->stream()) return;
  // Such a stream waits for the default one, and the call for it, so the two are as one.
  const bool is_in_step = context.has_own_stream && *torch_stream_ == nullptr;
  if (!is_in_step) torch_ = nullptr;
  torch_stream_.reset();
}

Stream Call::stream() {
  if (torch_stream_) return *torch_stream_;
  if (!executor_) {
    const nb::gil_scoped_release unlocked;
    executor_ = lender_(std::nullopt);
  }
  return executor_->stream();
}

Tensor Call::read(const Port& port, nb::handle value) {
  try {
    std::optional<Tensor> tensor = peek(value);
    const bool is_ready = tensor && (tensor->device() == Device::Host || torch_ != nullptr);
    if (!is_ready) tensor = to_tensor(value, port.dtype, [this] { return stream(); });
    if (tensor->device() == Device::Gpu && PyTorch::of(value) != nullptr) protect(value);
    return *std::move(tensor);
  } catch (...) {
    blame("input", port.name);
  }
}

// Any other call waits, or has the executor keep its inputs. PyTorch must not hear of a context's
// own stream, which may be gone by the time that it frees the tensor.
void Call::protect(nb::handle tensor) {
  if (torch_stream_) protected_.push_back(tensor);
}

Tensor Call::allocate(DType dtype, const Dims& shape) {
  require(bit_width(dtype) >= 8, "an output is of {}, which needs NumPy arrays", dtype);
  return in_python([&] {
    const nb::object tensor = torch_->empty(dtype, shape, gpu_);
    void* data = torch_->address_of(tensor);
    allocated_[data] = tensor;
    return Tensor(dtype, shape, data, Device::Gpu);
  });
}

nb::object Call::find_allocated(const Tensor& output) {
  if (output.element_count() == 0) return torch_->empty(output.dtype(), output.shape(), gpu_);
  return allocated_.at(output.data());
}

nb::list Call::run(std::span<const Tensor> inputs, bool only_launches,
                   std::span<const CallFrame::Shared> written_back) {
  Executor::Allocator allocator;
  if (torch_ != nullptr) {
    allocator = [this](DType dtype, const Dims& shape) { return allocate(dtype, shape); };
  }
  std::vector<Tensor> outputs;
  {
    const Interruptible unlocked(/*watches=*/!only_launches || !torch_stream_);
    const auto executor = executor_ ? std::move(executor_) : lender_(torch_stream_);
    outputs = executor->run_in_order(inputs, allocator, written_back);
  }
  // The GPU is at work by now. A call that failed has waited for it.
  for (const nb::handle tensor : protected_) torch_->record_stream(tensor, gpu_, stream());
  const auto make_result = torch_ != nullptr
                               ? [this](const Tensor& output) { return find_allocated(output); }
                               : result_maker(values_);
  nb::list results;
  std::vector<bool> is_input(written_back.empty() ? 0 : outputs.size());
  for (const auto [input, output] : written_back) {
    is_input[output] = outputs[output].data() == inputs[input].data();
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    results.append(!is_input.empty() && is_input[index] ? nb::none() : make_result(outputs[index]));
  }
  return results;
}

}  // namespace offramp::python

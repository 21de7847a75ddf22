#include "runtime/executor.h"

#include <algorithm>

#include "support/parallel.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// Whether a region on `device` can use the caller's tensor where it lies.
bool is_usable_in_place(const Tensor& tensor, Device device, bool is_bound) {
  const std::size_t alignment =
      device == Device::Gpu ? Gpu::kAlignment : std::max(bit_width(tensor.dtype()) / 8, 1);
  return tensor.device() == device && (device == Device::Host || is_bound) &&
         tensor.data() != nullptr &&
         reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0;
}

}  // namespace

Executor::Executor(std::shared_ptr<const Plan> plan, Settings settings)
    : plan_(std::move(plan)), settings_(settings), signature_(*plan_->graph) {}

// Freeing GPU memory waits for the work that uses it, and the runners must outlast that work.
Executor::~Executor() { gpu_memory_.reset(); }

Gpu& Executor::gpu() {
  if (settings_.gpu == nullptr) settings_.gpu = find_gpu();
  if (settings_.gpu == nullptr) fail("this call needs a GPU, but {}", why_no_gpu());
  return *settings_.gpu;
}

Stream Executor::stream() {
  if (settings_.stream) return *settings_.stream;
  if (!own_stream_) own_stream_ = gpu().create_stream();
  return own_stream_.get();
}

Executor::Memory& Executor::memory_on(Device device) {
  if (device == Device::Host) return host_memory_;
  if (!gpu_memory_) gpu_memory_ = {Slots(&gpu()), Slots(&gpu())};
  return *gpu_memory_;
}

NamedTensors Executor::run(const NamedTensors& inputs, const Allocator& allocator) {
  const std::vector<Output>& outputs = plan_->graph->outputs();
  Call call = {signature_.check_inputs(inputs), std::vector<std::optional<Tensor>>(outputs.size())};
  if (std::ranges::count(call.arguments.inputs, Device::Gpu, &Tensor::device) > 0) {
    call.fresh_device = Device::Gpu;
    call.allocator = allocator;
  }
  execute(call);
  NamedTensors results;
  for (const std::size_t index : signature_.output_positions()) {
    results.emplace_back(outputs[index].name, destination(index, call));
  }
  return results;
}

void Executor::bind(const NamedTensors& inputs, const NamedTensors& outputs) {
  Call call = {.arguments = signature_.check_inputs(inputs), .is_bound = true};
  call.outputs = signature_.check_outputs(outputs, call.arguments);
  bound_ = std::move(call);
}

void Executor::run_bound() {
  if (!bound_) fail("no buffers are bound: call bind first, or pass the inputs");
  execute(*bound_);
}

void Executor::reset() { states_.clear(); }

void Executor::copy(const Tensor& from, const Tensor& to) {
  if (from.device() == Device::Host && to.device() == Device::Host)
    return convert_elements(from, to);
  gpu().copy(to.data(), from.data(), from.byte_count(), stream());
  has_queued_work_ = true;
  host_awaits_copy_ = host_awaits_copy_ || to.device() == Device::Host;
}

void Executor::finish_copies() {
  if (std::exchange(host_awaits_copy_, false)) {
    gpu().synchronize(stream());
    has_queued_work_ = false;
  }
}

Tensor& Executor::destination(std::size_t output, Call& call) {
  std::optional<Tensor>& tensor = call.outputs[output];
  if (!tensor) {
    const Type& type = plan_->graph->outputs()[output].value->type;
    Gpu* device = call.fresh_device == Device::Gpu ? &gpu() : nullptr;
    const Dims shape = evaluate(type.shape, sizes_);
    tensor = call.allocator ? call.allocator(type.dtype, shape)
                            : allocate_tensor(type.dtype, shape, device);
  }
  return *tensor;
}

Tensor Executor::place(std::size_t index, Call& call) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  // A state is read until the run ends, so its next value cannot be written over it.
  if (buffer.model_output &&
      std::ranges::binary_search(signature_.output_positions(), *buffer.model_output)) {
    const Tensor& target = destination(*buffer.model_output, call);
    if (is_usable_in_place(target, buffer.device, call.is_bound)) return buffers_[index] = target;
  }
  const Type& type = buffer.value->type;
  Slots& slots = memory_on(buffer.device).values;
  return buffers_[index] = slots.tensor(buffer.slot, type.dtype, evaluate(type.shape, sizes_));
}

void Executor::fetch(std::size_t index, const Call& call) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  const Tensor& source = buffer.copy_of ? buffers_[*buffer.copy_of]
                                        : call.arguments.inputs[buffer.model_input.value()];
  if (is_usable_in_place(source, buffer.device, call.is_bound)) {
    buffers_[index] = source;
    return;
  }
  buffers_[index] =
      memory_on(buffer.device).values.tensor(buffer.slot, source.dtype(), source.shape());
  copy(source, buffers_[index]);
}

void Executor::run_step(const Plan::Step& step, Runner& runner, Call& call, Device device,
                        Stream stream) {
  std::vector<Tensor> inputs;
  inputs.reserve(step.inputs.size());
  for (const std::size_t input : step.inputs) inputs.push_back(buffers_[input]);
  const auto output = [&](std::size_t index) { return place(step.outputs.at(index), call); };
  Frame frame = {inputs, output, sizes_, memory_on(device).scratch, stream};
  runner.run(frame);
}

void Executor::run_on_gpu(std::size_t index, Call& call) {
  const Plan::Stage& stage = plan_->stages[index];
  std::vector<void*> addresses;
  for (const Plan::Step& step : stage.steps) {
    for (const std::size_t input : step.inputs) addresses.push_back(buffers_[input].data());
    for (const std::size_t output : step.outputs) addresses.push_back(place(output, call).data());
  }
  const auto enqueue = [&](const GraphCache::Runners& runners, Stream target) {
    for (std::size_t step = 0; step < runners.size(); ++step) {
      run_step(stage.steps[step], *runners[step], call, Device::Gpu, target);
    }
  };
  const Slots& scratch = memory_on(Device::Gpu).scratch;
  GraphCache& graphs = gpu_stages_.try_emplace(index, stage, gpu(), scratch).first->second;
  has_queued_work_ = true;
  graphs.run(sizes_, addresses, stream(), enqueue);
}

void Executor::deliver(Call& call) {
  const Graph& graph = *plan_->graph;
  const auto source_of = [&](std::size_t output) -> const Tensor& {
    const Value* value = graph.outputs()[output].value;
    if (const auto& buffer = plan_->outputs[output]) return buffers_[*buffer];
    if (value->constant) return value->constant->tensor;
    return call.arguments.inputs[std::ranges::find(graph.inputs(), value) - graph.inputs().begin()];
  };
  for (const std::size_t output : signature_.output_positions()) {
    const Tensor& target = destination(output, call);
    if (target.data() != source_of(output).data()) copy(source_of(output), target);
  }
  // One state may become another's next value, so all are read before any is replaced.
  std::vector<Tensor> next;
  for (const State& state : graph.states()) {
    const Tensor& value = source_of(state.output);
    if (plan_->outputs[state.output]) {
      next.push_back(value);
    } else {
      Gpu* device = value.device() == Device::Gpu ? &gpu() : nullptr;
      copy(value, next.emplace_back(allocate_tensor(value.dtype(), value.shape(), device)));
    }
  }
  for (std::size_t index = 0; index < next.size(); ++index) copy(next[index], states_[index]);
}

void Executor::execute(Call& call) {
  const ThreadLimit threads(settings_.threads);
  const std::vector<State>& states = plan_->graph->states();
  for (std::size_t index = 0; index < states.size(); ++index) {
    const Tensor& initial = states[index].initial;
    if (index == states_.size()) {
      Gpu* device = plan_->uses_gpu() ? &gpu() : nullptr;
      copy(initial,
           states_.emplace_back(allocate_tensor(initial.dtype(), initial.shape(), device)));
    }
    call.arguments.inputs[states[index].input] = states_[index];
  }
  sizes_ = call.arguments.sizes;
  buffers_.assign(plan_->buffers.size(), {});

  for (std::size_t index = 0; index < plan_->stages.size(); ++index) {
    const Plan::Stage& stage = plan_->stages[index];
    for (const std::size_t buffer : stage.fetched) fetch(buffer, call);
    if (stage.device == Device::Gpu) {
      run_on_gpu(index, call);
      continue;
    }
    finish_copies();
    for (const Plan::Step& step : stage.steps) {
      std::unique_ptr<Runner>& runner = host_runners_[&step];
      if (!runner) runner = step.executable->create_runner();
      run_step(step, *runner, call, Device::Host, nullptr);
    }
  }
  deliver(call);
  buffers_.clear();
  finish_copies();
  if (std::exchange(has_queued_work_, false) && !settings_.stream) gpu().synchronize(stream());
}

}  // namespace offramp

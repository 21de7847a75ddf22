#include "runtime/executor.h"

#include <algorithm>

#include "device/machine.h"
#include "ir/states.h"
#include "support/parallel.h"
#include "support/replacing.h"
#include "support/stopwatch.h"
#include "support/trace.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr const char* kCallName = "offramp: call";

/// Whether a region on `device` can use the caller's tensor where it lies.
bool is_usable_in_place(const Tensor& tensor, Device device, bool stays_put) {
  const std::size_t alignment =
      device == Device::Gpu ? Gpu::kAlignment : std::max(bit_width(tensor.dtype()) / 8, 1);
  return tensor.device() == device && (device == Device::Host || stays_put) &&
         tensor.data() != nullptr &&
         reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0;
}

}  // namespace

Executor::Executor(std::shared_ptr<const Plan> plan, Settings settings)
    : settings_(std::move(settings)) {
  adopt(std::move(plan));
}

void Executor::adopt(std::shared_ptr<const Plan> plan) {
  signature_ = std::make_unique<Signature>(*plan->graph, settings_.profiles);
  plan_ = std::move(plan);
  verdict_ = passes::find_verdict(*plan_->graph);
  histories_.assign(plan_->buffers.size(), {});
}

// Freeing GPU memory waits for the work that uses it, and the runners must outlast that work.
Executor::~Executor() { gpu_memory_.reset(); }

void Executor::inherit_state(const Executor& other) {
  if (!other.states_are_set_) return;
  states_ = other.states_;
  states_are_set_ = true;
}

States Executor::carried_over_to(const Plan& plan) {
  States states(*plan.graph, plan.uses_gpu() ? &gpu() : nullptr);
  for (std::size_t index = 0; index < plan.graph->states().size(); ++index) {
    copy(states_.present(index), states.present(index));
  }
  return states;
}

void Executor::catch_up() {
  if (settings_.latest == nullptr || settings_.latest->is(plan_.get())) return;
  std::shared_ptr<const Plan> plan = settings_.latest->get();
  script_.reset();
  const bool moves_state = !states_.empty() && plan->uses_gpu() != plan_->uses_gpu();
  States states = moves_state ? carried_over_to(*plan) : states_;
  // Work that is still queued reads the old weights, which may go with the old plan.
  if (has_left_work_ || has_queued_work_) gpu().synchronize(stream());
  has_left_work_ = has_queued_work_ = host_awaits_copy_ = false;
  states_ = std::move(states);
  scripts_ = {};
  bound_.reset();
  for (auto& graphs : graphs_) graphs.clear();
  direct_runners_.clear();
  profiling_runners_.clear();
  uploaded_outputs_.clear();
  adopt(std::move(plan));
}

Gpu& Executor::gpu() {
  if (settings_.gpu == nullptr) settings_.gpu = find_gpu(settings_.device);
  if (settings_.gpu == nullptr) fail("this call needs a GPU, but {}", why_no_gpu());
  return *settings_.gpu;
}

Stream Executor::stream() {
  if (settings_.stream) return *settings_.stream;
  if (!own_stream_) own_stream_ = gpu().create_stream();
  return own_stream_.get();
}

void Executor::switch_stream(std::optional<Stream> stream) {
  const bool must_wait = settings_.stream != stream && std::exchange(has_left_work_, false);
  const std::optional<Stream> earlier = std::exchange(settings_.stream, stream);
  if (!must_wait) return;
  const std::shared_ptr<void> capture = join_capture();
  gpu().synchronize(earlier.value_or(own_stream_.get()));
}

Executor::Memory& Executor::memory_on(Device device) {
  if (device == Device::Host) return host_memory_;
  if (!gpu_memory_) gpu_memory_ = {Slots(&gpu()), Slots(&gpu())};
  return *gpu_memory_;
}

void Executor::expect_our_gpu(std::string_view role, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const std::optional<int> holder = gpu_holding(tensor);
    if (!holder || *holder == gpu().properties().index) continue;
    fail(
        "{} {} is on GPU {}, but the program is on GPU {}\n"
        "  hint: move it, or compile or load the program with device={}",
        role, in_quotes(name), *holder, gpu().properties().index, *holder);
  }
}

NamedTensors Executor::run(const NamedTensors& inputs, const Allocator& allocator) {
  const std::shared_ptr<void> capture = join_capture();
  catch_up();
  expect_our_gpu("input", inputs);
  const std::vector<Output>& outputs = plan_->graph->outputs();
  Call call = {signature_->check_inputs(inputs, settings_.sizes),
               std::vector<std::optional<Tensor>>(outputs.size())};
  if (std::ranges::count(call.arguments.inputs, Device::Gpu, &Tensor::device) > 0) {
    call.fresh_device = Device::Gpu;
    call.allocator = allocator;
  }
  call.returns_early = can_return_early(call);
  capture ? record(call) : execute(call);
  if (call.returns_early && !allocator && !capture) {
    kept_.add(std::make_shared<std::vector<Tensor>>(call.arguments.inputs), stream(), gpu());
  }
  NamedTensors results;
  for (const std::size_t index : signature_->output_positions()) {
    results.emplace_back(outputs[index].name, destination(index, call));
  }
  return results;
}

std::vector<Tensor> Executor::run_in_order(std::span<const Tensor> inputs,
                                           const Allocator& allocator) {
  NamedTensors named;
  for (Port& port : signature_->inputs()) named.emplace_back(port.name, inputs[named.size()]);
  std::vector<Tensor> results;
  for (auto& [name, tensor] : run(named, allocator)) results.push_back(std::move(tensor));
  return results;
}

Executor::Call Executor::bound_call(const NamedTensors& inputs, const NamedTensors& outputs) const {
  Call call = {.arguments = signature_->check_inputs(inputs, settings_.sizes), .is_bound = true};
  call.outputs = signature_->check_outputs(outputs, call.arguments);
  call.returns_early = can_return_early(call);
  return call;
}

bool Executor::can_return_early(const Call& call) const {
  const auto is_on_gpu = [&](std::size_t output) {
    const std::optional<Tensor>& given = call.outputs[output];
    return (given ? given->device() : call.fresh_device) == Device::Gpu;
  };
  const std::vector<std::size_t>& outputs = signature_->output_positions();
  return settings_.stream && !(settings_.waits_for_verdict && verdict_) &&
         (outputs.empty() ? plan_->uses_gpu() : std::ranges::all_of(outputs, is_on_gpu));
}

void Executor::bind(const NamedTensors& inputs, const NamedTensors& outputs) {
  expect_our_gpu("input", inputs);
  expect_our_gpu("output", outputs);
  catch_up();
  bound_ = bound_call(inputs, outputs);
  bound_tensors_ = {inputs, outputs};
  scripts_ = {};
}

void Executor::run_bound() {
  if (!bound_tensors_) fail("no buffers are bound: call bind first, or pass the inputs");
  const std::shared_ptr<void> capture = join_capture();
  catch_up();
  if (!bound_) bound_ = bound_call(bound_tensors_->first, bound_tensors_->second);
  if (capture) return record(*bound_);
  const Script& script = scripts_[states_.side()];
  if (!script) return execute(*bound_);
  const TraceRange range(kCallName);
  raise_earlier_fault();
  for (const Gpu::Replay& work : *script) work(stream());
  has_queued_work_ = !script->empty();
  finish_call(*bound_);
}

void Executor::reset() {
  states_are_set_ = false;
  scripts_ = {};
  // A caller's CUDA graph makes no call that would see to it.
  if (states_.is_pinned()) set_states();
}

std::vector<std::vector<LayerTime>> Executor::profile(const NamedTensors& inputs) {
  catch_up();
  std::vector<std::vector<LayerTime>> times;
  Call call = {.arguments = signature_->check_inputs(inputs, settings_.sizes), .times = &times};
  call.outputs.resize(plan_->graph->outputs().size());
  execute(call);
  return times;
}

void Executor::copy(const Tensor& from, const Tensor& to) {
  if (from.device() == Device::Host || to.device() == Device::Host) script_.reset();
  if (from.device() == Device::Host && to.device() == Device::Host)
    return convert_elements(from, to);
  queue([&gpu = gpu(), from, to](Stream stream) {
    gpu.copy(to.data(), from.data(), from.byte_count(), stream);
  });
  host_awaits_copy_ = host_awaits_copy_ || to.device() == Device::Host;
}

// Pinned memory is read only when the copy runs, by when the caller may have written it again.
void Executor::copy_from_caller(const Tensor& from, const Tensor& to, const Call& call) {
  const bool is_upload = from.device() == Device::Host && to.device() == Device::Gpu;
  if (!call.returns_early || !is_upload || !gpu().is_pinned(from.data())) return copy(from, to);
  const auto staged = std::make_shared<Tensor>(from.dtype(), from.shape());
  convert_elements(from, *staged);
  copy(*staged, to);
  kept_.add(staged, stream(), gpu());
}

void Executor::queue(Gpu::Replay work) {
  work(stream());
  has_queued_work_ = true;
  if (script_) script_->push_back(std::move(work));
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
  if (buffer.model_output) {
    const Tensor& target = destination(*buffer.model_output, call);
    if (is_usable_in_place(target, buffer.device, call.is_bound)) return buffers_[index] = target;
  }
  if (buffer.state && states_.next(*buffer.state).device() == buffer.device) {
    return buffers_[index] = states_.next(*buffer.state);
  }
  const Type& type = buffer.value->type;
  Slots& slots = memory_on(buffer.device).values;
  return buffers_[index] = slots.tensor(buffer.slot, type.dtype, evaluate(type.shape, sizes_));
}

void Executor::fetch(std::size_t index, const Call& call) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  const Tensor& source = buffer.copy_of ? buffers_[*buffer.copy_of]
                                        : call.arguments.inputs[buffer.model_input.value()];
  const bool stays_put = call.is_bound || call.is_recorded || buffer.is_present_state ||
                         (buffer.model_input && histories_[index].is_steady_at(source.data()));
  if (is_usable_in_place(source, buffer.device, stays_put)) {
    buffers_[index] = source;
    return;
  }
  buffers_[index] =
      memory_on(buffer.device).values.tensor(buffer.slot, source.dtype(), source.shape());
  buffer.copy_of ? copy(source, buffers_[index]) : copy_from_caller(source, buffers_[index], call);
}

void Executor::run_step(const Plan::Step& step, Runner& runner, Call& call, Bindings& sizes,
                        Device device, Stream stream) {
  const TraceRange range(step.name);
  std::vector<Tensor> inputs;
  inputs.reserve(step.inputs.size());
  for (const std::size_t input : step.inputs) inputs.push_back(buffers_[input]);
  const auto output = [&](std::size_t index) { return place(step.outputs.at(index), call); };
  Frame frame = {inputs, output, sizes, memory_on(device).scratch, stream};
  if (call.times == nullptr) return runner.run(frame);
  call.times->push_back(time_step(runner, frame, device));
}

std::vector<LayerTime> Executor::time_step(Runner& runner, Frame& frame, Device device) {
  if (std::vector<LayerTime> parts = runner.profile(frame); !parts.empty()) return parts;
  const auto run = [&] { runner.run(frame); };
  return {{.milliseconds =
               device == Device::Gpu ? gpu().time(frame.stream, run) : milliseconds_for(run)}};
}

void Executor::run_directly(const Plan::Stage& stage, Call& call) {
  script_.reset();
  const bool is_on_gpu = stage.device == Device::Gpu;
  if (!is_on_gpu) finish_copies();
  has_queued_work_ = has_queued_work_ || is_on_gpu;
  const ThreadLimit threads(settings_.threads);
  const auto current = is_on_gpu ? gpu().make_current() : nullptr;
  for (const Plan::Step& step : stage.steps) {
    auto& runner = (call.times != nullptr ? profiling_runners_ : direct_runners_)[&step];
    if (!runner) runner = step.executable->create_runner();
    run_step(step, *runner, call, sizes_, stage.device, is_on_gpu ? stream() : nullptr);
  }
  if (is_on_gpu) plan_->graph->symbols().check(sizes_);
}

// That spares a launch for the verdict, and the gap before it on the GPU.
bool Executor::delivers_in_graph(const Call& call) const {
  const auto is_captured = std::mem_fn(&Plan::Stage::is_captured);
  return verdict_ && call.is_bound && call.returns_early && !plan_->stages.empty() &&
         std::ranges::all_of(plan_->stages, is_captured) &&
         std::ranges::count(call.arguments.inputs, Device::Host, &Tensor::device) == 0;
}

void Executor::run_captured(const Plan::Stage& stage, Call& call) {
  std::vector<void*> addresses;
  for (const Plan::Step& step : stage.steps) {
    for (const std::size_t input : step.inputs) addresses.push_back(buffers_[input].data());
    for (const std::size_t output : step.outputs) addresses.push_back(place(output, call).data());
  }
  // A size that was found in the data must not cost a graph to a stage that does not use it.
  Bindings sizes = call.arguments.sizes;
  for (const std::string& symbol : stage.symbols) {
    if (const auto found = sizes_.find(symbol); found != sizes_.end()) sizes.insert(*found);
  }
  const bool delivers = &stage == &plan_->stages.back() && delivers_in_graph(call);
  if (delivers) {
    for (const Tensor& input : call.arguments.inputs) addresses.push_back(input.data());
    for (const auto& output : call.outputs) addresses.push_back(output ? output->data() : nullptr);
    for (const auto& buffer : plan_->outputs) {
      if (buffer) addresses.push_back(buffers_[*buffer].data());
    }
  }
  const auto enqueue = [&](const GraphCache::Runners& runners, Stream target) {
    for (std::size_t step = 0; step < runners.size(); ++step) {
      run_step(stage.steps[step], *runners[step], call, sizes, Device::Gpu, target);
    }
    if (!delivers) return;
    const Replacing on_target(settings_.stream, std::optional(target));
    const Replacing unscripted(script_, Script());
    deliver(call);
  };
  const Slots& scratch = memory_on(Device::Gpu).scratch;
  auto& graphs = graphs_[states_.side()].try_emplace(&stage, stage, gpu(), scratch).first->second;
  has_queued_work_ = true;
  const Gpu::Replay& launched = graphs.run(sizes, addresses, stream(), enqueue);
  if (!launched) script_.reset();
  if (script_) script_->push_back(launched);
}

const Tensor& Executor::source_of(std::size_t output, const Call& call, Device wanted) {
  if (const auto& buffer = plan_->outputs[output]) return buffers_[*buffer];
  const Value* value = plan_->graph->outputs()[output].value;
  if (!value->constant) return call.arguments.inputs[plan_->passed_inputs.at(output)];
  const Tensor& constant = value->constant->tensor;
  if (wanted == Device::Host) return constant;
  // A copy from the host may wait for the stream, so it is made once.
  if (!uploaded_outputs_.contains(output)) {
    const Tensor uploaded = allocate_tensor(constant.dtype(), constant.shape(), &gpu());
    copy(constant, uploaded);
    uploaded_outputs_[output] = uploaded;
  }
  return uploaded_outputs_[output];
}

void Executor::deliver(Call& call) {
  const auto write = [&](std::size_t output, const Tensor& target) {
    const Tensor& source = source_of(output, call, target.device());
    if (target.data() == source.data()) return;
    plan_->outputs[output] ? copy(source, target) : copy_from_caller(source, target, call);
  };
  for (const std::size_t output : signature_->output_positions()) {
    write(output, destination(output, call));
  }
  const std::vector<State>& states = plan_->graph->states();
  for (std::size_t index = 0; index < states.size(); ++index) {
    write(states[index].output, states_.next(index));
  }
  if (verdict_) queue_verdict(call);
}

void Executor::set_states() {
  const std::vector<State>& states = plan_->graph->states();
  if (states_.empty()) states_ = States(*plan_->graph, plan_->uses_gpu() ? &gpu() : nullptr);
  for (std::size_t index = 0; index < states.size(); ++index) {
    const Tensor initial = initial_value(*plan_->graph, states[index]);
    copy(initial, states_.present(index));
  }
  states_are_set_ = true;
}

void Executor::provide_states(Call& call) {
  const std::vector<State>& states = plan_->graph->states();
  if (states.empty()) return;
  prepare_stop();
  if (!states_are_set_) set_states();
  for (std::size_t index = 0; index < states.size(); ++index) {
    call.arguments.inputs[states[index].input] = states_.present(index);
  }
}

void Executor::commit_state() {
  if (settings_.freezes_state) return;
  if (!states_.is_pinned()) return states_.advance();
  for (const auto& [present, next] : states_.changing()) copy(next, present);
}

void Executor::finish_call(Call& call) {
  const auto finish_work = [&] {
    if (!std::exchange(has_queued_work_, false)) return;
    has_left_work_ = call.returns_early;
    has_left_work_ ? status_->note_work_on(stream(), gpu()) : gpu().synchronize(stream());
  };
  finish_work();
  if (verdict_) raise_present_fault(call);
  commit_state();
  finish_work();
}

void Executor::run_stages(Call& call) {
  provide_states(call);
  sizes_ = call.arguments.sizes;
  buffers_.assign(plan_->buffers.size(), {});

  for (const Plan::Stage& stage : plan_->stages) {
    for (const std::size_t buffer : stage.fetched) fetch(buffer, call);
    if (stage.is_captured && call.times == nullptr && !call.is_recorded) {
      run_captured(stage, call);
    } else {
      run_directly(stage, call);
    }
  }
}

// The caller may release its tensors as soon as the error reaches it.
void Executor::abandon_call() {
  buffers_.clear();
  host_awaits_copy_ = false;
  if (std::exchange(has_queued_work_, false)) gpu().synchronize(stream());
}

void Executor::execute(Call& call) {
  const TraceRange range(kCallName);
  kept_.release_done();
  raise_earlier_fault();
  // Whatever is not a mere repetition may move the memory that the scripts rely on.
  std::array<Script, 2> scripts = std::exchange(scripts_, {});
  script_ = call.is_bound ? Script(std::in_place) : std::nullopt;
  try {
    run_stages(call);
    if (!delivers_in_graph(call)) deliver(call);
    buffers_.clear();
    finish_copies();
  } catch (...) {
    abandon_call();
    throw;
  }
  if (script_) {
    scripts[states_.side()] = std::exchange(script_, std::nullopt);
    scripts_ = std::move(scripts);
  }
  finish_call(call);
}

}  // namespace offramp

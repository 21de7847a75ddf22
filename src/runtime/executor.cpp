#include "runtime/executor.h"

#include <algorithm>

#include "device/machine.h"
#include "runtime/optional_inputs.h"
#include "support/trace.h"

namespace offramp {
namespace {

using Kind = CallFrame::Kind;

constexpr const char* kCallName = "offramp: call";

/// Of a plan that stands in for another. Its only state can be a random key, which comes last.
std::span<const Value* const> callers_inputs(const Plan& plan) {
  const std::span<const Value* const> inputs = plan.graph->inputs();
  return inputs.first(inputs.size() - plan.graph->states().size());
}

}  // namespace

Executor::Executor(std::shared_ptr<const Plan> plan, Settings settings)
    : settings_(std::move(settings)), queue_(settings_.gpu, settings_.device, settings_.stream) {
  if (!settings_.alternatives.empty() || settings_.with_defaults) general_plan_ = plan;
  adopt(std::move(plan));
}

void Executor::Binding::interrupt() {
  scripts = {};
  if (call) call->kind = Kind::Bound;
}

void Executor::adopt(std::shared_ptr<const Plan> plan) {
  auto idle = idle_runners_.extract(plan.get());
  runner_ = idle ? std::move(idle.mapped())
                 : std::make_unique<PlanRunner>(plan, queue_, states_, settings_.threads);
  signature_ = std::make_unique<Signature>(*plan->graph, settings_.profiles);
  plan_ = std::move(plan);
  plain_ = {};
  plain_.outputs.resize(plan_->outputs.size());
  into_ = plain_;
  if (binding_) binding_ = {std::move(binding_->inputs), std::move(binding_->outputs)};
}

void Executor::catch_up() {
  if (settings_.latest == nullptr || general_plan_ || settings_.latest->is(plan_.get())) return;
  std::shared_ptr<const Plan> plan = settings_.latest->get();
  States states = states_;
  if (!states_.empty() && !states_.suit(*plan)) {
    states = States(*plan, queue_);
    for (std::size_t index = 0; index < plan->graph->states().size(); ++index) {
      queue_.copy(states_.present(index), states.present(index));
    }
  }
  // Work that is still queued reads the old weights, which may go with the old plan.
  queue_.finish_all();
  states_ = std::move(states);
  adopt(std::move(plan));
}

std::vector<Tensor> Executor::in_order(const NamedTensors& inputs) const {
  const auto& optional = settings_.optional_inputs;
  return optional ? optional->arranged(inputs) : signature_->in_order(inputs);
}

void Executor::choose_plan(std::span<const Tensor> inputs) {
  if (!general_plan_) return;
  const auto has_fixed_extents = [](const Tensor& given, const Value* input) {
    return std::ranges::equal(
        given.shape(), input->shape(),
        [](std::int64_t has, const Size& needs) { return !needs.is_constant() || needs == has; });
  };
  const auto found = std::ranges::find_if(settings_.alternatives, [&](const auto& plan) {
    return std::ranges::equal(inputs, callers_inputs(*plan), has_fixed_extents);
  });
  const bool gives_defaults =
      settings_.with_defaults && inputs.size() > callers_inputs(*general_plan_).size();
  const std::shared_ptr<const Plan>& usual =
      gives_defaults ? settings_.with_defaults : general_plan_;
  const std::shared_ptr<const Plan>& plan = found != settings_.alternatives.end() ? *found : usual;
  if (plan == plan_) return;
  queue_.finish_all();
  idle_runners_[plan_.get()] = std::move(runner_);
  adopt(plan);
}

std::optional<std::vector<Tensor>> Executor::stretched(std::span<const Tensor> inputs,
                                                       Stretcher& stretcher) {
  if (std::ranges::count(settings_.alternatives, plan_) > 0) return std::nullopt;
  return stretcher.apply(settings_.stretchable, *signature_, inputs, queue_);
}

void Executor::expect_our_gpu(std::string_view role, const std::string& name,
                              const Tensor& tensor) {
  const std::optional<int> holder = gpu_holding(tensor);
  if (!holder || *holder == queue_.gpu().properties().index) return;
  fail(
      "{} {} is on GPU {}, but the program is on GPU {}\n"
      "  hint: move it, or compile or load the program with device={}",
      role, in_quotes(name), *holder, queue_.gpu().properties().index, *holder);
}

void Executor::expect_our_gpu(std::span<const Tensor> inputs) {
  checked_addresses_.resize(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (checked_addresses_[index] == inputs[index].data()) continue;
    expect_our_gpu("input", signature_->input_at(index).name, inputs[index]);
    checked_addresses_[index] = inputs[index].data();
  }
}

std::shared_ptr<void> Executor::join_capture() {
  return plan_->uses_gpu() ? queue_.join_capture() : nullptr;
}

bool Executor::can_return_early(const CallFrame& call) const {
  const auto is_on_gpu = [&](std::size_t output) {
    const std::optional<Tensor>& given = call.outputs[output];
    return (given ? given->device() : call.fresh_device) == Device::Gpu;
  };
  const std::vector<std::size_t>& outputs = signature_->output_positions();
  return queue_.is_on_callers_stream() && !(settings_.waits_for_verdict && plan_->verdict) &&
         (outputs.empty() ? plan_->uses_gpu() : std::ranges::all_of(outputs, is_on_gpu));
}

CallFrame& Executor::plain_call(std::span<const Tensor> inputs) {
  catch_up();
  choose_plan(inputs);
  expect_our_gpu(inputs);
  const std::optional<std::vector<Tensor>> longer = stretched(inputs, plain_stretcher_);
  signature_->update(plain_.arguments, longer ? *longer : inputs, settings_.sizes);
  plain_.finder = nullptr;
  return plain_;
}

std::vector<Tensor> Executor::run_in_order(std::span<const Tensor> inputs,
                                           const Allocator& allocator,
                                           std::span<const CallFrame::Shared> written_back) {
  const std::shared_ptr<void> capture = join_capture();
  CallFrame& call = plain_call(inputs);
  const bool is_on_gpu = std::ranges::find(inputs, Device::Gpu, &Tensor::device) != inputs.end();
  call.fresh_device = is_on_gpu ? Device::Gpu : Device::Host;
  call.allocator = is_on_gpu && allocator ? &allocator : nullptr;
  call.returns_early = can_return_early(call);
  call.shared.clear();
  for (const auto [input, output] : written_back) {
    const std::size_t position = signature_->output_positions().at(output);
    const auto update = std::ranges::find(plan_->updates, position, &Plan::Update::output);
    if (update == plan_->updates.end() ||
        plan_->graph->inputs()[update->input] != &signature_->input_at(input))
      continue;
    call.outputs[position] = inputs[input];
  }
  if (!written_back.empty()) call.find_shared();
  std::vector<Tensor> results;
  try {
    capture ? record(call) : execute(call);
    results.reserve(signature_->output_positions().size());
    for (const std::size_t output : signature_->output_positions()) {
      results.push_back(std::move(runner_->destination(output, call)));
      call.outputs[output].reset();
    }
  } catch (...) {
    std::ranges::fill(call.outputs, std::nullopt);
    throw;
  }
  if (call.returns_early && !allocator && !capture) {
    queue_.keep(std::make_shared<std::vector<Tensor>>(inputs.begin(), inputs.end()));
  }
  return results;
}

void Executor::run_to(std::span<const Tensor> inputs, const OutputFinder& finder) {
  require(!join_capture(), "a call that waits for its results cannot be captured in a CUDA graph");
  CallFrame& call = plain_call(inputs);
  const std::vector<std::size_t>& positions = signature_->output_positions();
  const OutputFinder by_position = [&](std::size_t position, const Dims& shape) {
    return finder(std::ranges::lower_bound(positions, position) - positions.begin(), shape);
  };
  call.finder = &by_position;
  call.returns_early = false;
  try {
    for (const std::size_t position : positions) {
      const Shape& shape = plan_->graph->outputs()[position].value->shape();
      std::set<std::string> symbols;
      for (const Size& extent : shape) extent.collect_symbols(symbols);
      if (!are_bound(symbols, call.arguments.sizes)) continue;
      call.outputs[position] = by_position(position, evaluate(shape, call.arguments.sizes));
    }
    call.find_shared();
    execute(call);
  } catch (...) {
    std::ranges::fill(call.outputs, std::nullopt);
    throw;
  }
  std::ranges::fill(call.outputs, std::nullopt);
}

NamedTensors Executor::run(const NamedTensors& inputs, const Allocator& allocator) {
  std::vector<Tensor> results = run_in_order(in_order(inputs), allocator);
  return signature_->name_outputs(std::move(results));
}

void Executor::bind_call(Binding& binding) {
  const std::vector<Tensor> given = in_order(binding.inputs);
  choose_plan(given);
  const std::optional<std::vector<Tensor>> longer = stretched(given, bound_stretcher_);
  CallFrame call = {Kind::Bound};
  signature_->update(call.arguments, longer ? *longer : given, settings_.sizes);
  call.outputs = signature_->check_outputs(binding.outputs, call.arguments);
  call.find_shared();
  call.returns_early = can_return_early(call);
  binding.call = std::move(call);
  binding.stretches = longer.has_value();
}

void Executor::bind(const NamedTensors& inputs, const NamedTensors& outputs) {
  for (const auto& [name, tensor] : inputs) expect_our_gpu("input", name, tensor);
  for (const auto& [name, tensor] : outputs) expect_our_gpu("output", name, tensor);
  catch_up();
  // Whatever is bound now may lose its stretched inputs, even if this fails.
  if (binding_ && binding_->stretches)
    binding_ = {std::move(binding_->inputs), std::move(binding_->outputs)};
  const auto& optional = settings_.optional_inputs;
  Binding binding = {optional ? optional->completed(inputs) : inputs, outputs};
  bind_call(binding);
  binding_ = std::move(binding);
}

void Executor::run_bound() {
  if (!binding_) fail("no buffers are bound: call bind first, or pass the inputs");
  const std::shared_ptr<void> capture = join_capture();
  catch_up();
  Binding& binding = binding_.value();
  if (!binding.call) {
    bind_call(binding);
  } else if (binding.stretches) {
    stretched(in_order(binding.inputs), bound_stretcher_);
  }
  CallFrame& call = binding.call.value();
  if (capture) return record(call);
  if (const WorkQueue::Script& script = binding.scripts[states_.side()]) {
    return replay(*script, call);
  }
  execute(call);
  const auto is_on_host = [](const auto& output) { return output.second.device() == Device::Host; };
  if (plan_->is_one_graph() && call.reads_only_the_gpu() &&
      std::ranges::none_of(binding.outputs, is_on_host)) {
    call.kind = Kind::Repeated;
  }
}

void Executor::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                        std::vector<std::vector<LayerTime>>* times) {
  catch_up();
  if (signature_->update(into_.arguments, inputs, settings_.sizes)) {
    signature_->check_outputs(signature_->name_outputs({outputs.begin(), outputs.end()}),
                              into_.arguments);
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    into_.outputs[signature_->output_positions().at(index)] = outputs[index];
  }
  into_.find_shared();
  into_.returns_early = can_return_early(into_);
  into_.times = times;
  execute(into_);
}

std::vector<std::vector<LayerTime>> Executor::profile(const NamedTensors& inputs) {
  catch_up();
  const std::vector<Tensor> given = in_order(inputs);
  choose_plan(given);
  std::vector<std::vector<LayerTime>> times;
  CallFrame call;
  call.outputs = plain_.outputs;
  call.times = &times;
  signature_->update(call.arguments, stretched(given, plain_stretcher_).value_or(given),
                     settings_.sizes);
  execute(call);
  return times;
}

void Executor::replay(const std::vector<Gpu::Replay>& script, CallFrame& call) {
  const TraceRange range(kCallName);
  verdicts_.raise_earlier();
  for (const Gpu::Replay& work : script) queue_.add(std::cref(work));
  finish_call(call);
}

void Executor::execute(CallFrame& call) {
  const TraceRange range(kCallName);
  queue_.release_kept();
  verdicts_.raise_earlier();
  if (binding_ && !call.is_bound()) binding_->interrupt();
  provide_states();
  const Replacing in_call(is_in_call_, true);
  if (call.is_bound()) queue_.start_script();
  try {
    run_plan(*runner_, call);
    queue_.finish_copies();
  } catch (...) {
    queue_.end_script();
    if (binding_) binding_->interrupt();
    undo_writes(*runner_);
    // The caller may release its tensors as soon as the error reaches it.
    queue_.finish_call();
    throw;
  }
  if (call.is_bound()) {
    auto& scripts = binding_.value().scripts;
    WorkQueue::Script script = queue_.end_script();
    if (!script) scripts = {};
    scripts[states_.side()] = std::move(script);
  }
  finish_call(call);
}

void Executor::run_plan(PlanRunner& runner, CallFrame& call) {
  const auto deliver = [&] {
    for (const std::size_t output : signature_->output_positions()) {
      runner.deliver(output, runner.destination(output, call), call);
    }
    for (const std::size_t state : states_.replaced()) {
      runner.deliver(plan_->graph->states()[state].output, states_.next(state), call);
    }
    if (plan_->verdict) pass_verdict(runner, call);
  };
  runner.run(call, std::ref(deliver));
}

}  // namespace offramp

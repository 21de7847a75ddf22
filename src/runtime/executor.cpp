#include "runtime/executor.h"

#include <algorithm>
#include <ranges>

#include "device/machine.h"
#include "runtime/optional_inputs.h"
#include "runtime/preparation.h"
#include "support/log.h"
#include "support/trace.h"

namespace offramp {
namespace {

using Kind = CallFrame::Kind;

constexpr const char* kCallName = "offramp: call";
constexpr std::string_view kNoCapture = "this call cannot be captured in a CUDA graph";

/// Of a plan that stands in for another. Its only state can be a random key, which comes last.
std::span<const Value* const> callers_inputs(const Plan& plan) {
  const std::span<const Value* const> inputs = plan.graph->inputs();
  return inputs.first(inputs.size() - plan.graph->states().size());
}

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
  if (general_plan_ && plan_ != general_plan_) return std::nullopt;
  return stretcher.apply(settings_.stretchable, *signature_, inputs, queue_);
}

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
  require(!join_capture(), "{}, since it waits for its results", kNoCapture);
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
  CallFrame call = {.outputs = plain_.outputs, .times = &times};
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

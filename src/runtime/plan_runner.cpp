#include "runtime/plan_runner.h"

#include <algorithm>
#include <ranges>

#include "device/machine.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/stopwatch.h"
#include "support/trace.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

using Kind = CallFrame::Kind;

/// Whether the regions can use a tensor from elsewhere as that buffer.
bool suits(const Tensor& tensor, const Plan::Buffer& buffer) {
  return tensor.device() == buffer.device && tensor.data() != nullptr &&
         (reinterpret_cast<std::uintptr_t>(tensor.data()) & (buffer.alignment - 1)) == 0;
}

/// Allocates only if something has changed.
void point_at(Tensor& view, const Tensor& tensor) {
  if (view.data() == tensor.data() && view.shape() == tensor.shape()) return;
  view = {tensor.dtype(), tensor.shape(), tensor.data(), tensor.device()};
}

std::vector<LayerTime> time_step(Runner& runner, Frame& frame, Gpu* gpu) {
  if (std::vector<LayerTime> parts = runner.profile(frame); !parts.empty()) return parts;
  const auto run = [&] { runner.run(frame); };
  return {{.milliseconds = gpu != nullptr ? gpu->time(frame.stream, run) : milliseconds_for(run)}};
}

/// How much of a buffer is worth taking before it is needed.
std::size_t bytes_to_reserve(const Plan::Buffer& buffer, const Bindings& largest) {
  // Few callers need a copy of their tensors, and a large one takes far longer than its allocation.
  constexpr std::size_t kMostForACopy = std::size_t{128} << 20;
  const Type& type = buffer.value->type;
  std::set<std::string> symbols;
  for (const Size& extent : type.shape) extent.collect_symbols(symbols);
  const bool may_be_a_weight = buffer.model_input && symbols.empty();
  if (buffer.state || buffer.update || may_be_a_weight || !are_bound(symbols, largest)) return 0;
  const std::size_t bytes = byte_count(type.dtype, evaluate(type.shape, largest));
  return buffer.model_input || buffer.model_output ? std::min(bytes, kMostForACopy) : bytes;
}

}  // namespace

PlanRunner::PlanRunner(std::shared_ptr<const Plan> plan, WorkQueue& queue, const States& states,
                       std::int64_t threads)
    : plan_(std::move(plan)),
      queue_(queue),
      states_(states),
      threads_(threads),
      kept_(plan_->stages.size()),
      buffers_(plan_->buffers.size()),
      slot_views_(plan_->buffers.size()),
      histories_(plan_->buffers.size()) {
  for (std::size_t stage = 0; stage < kept_.size(); ++stage) {
    for (const Plan::Step& step : plan_->stages[stage].steps) {
      kept_[stage].inputs.emplace_back(step.inputs.size());
    }
  }
}

// Freeing GPU memory waits for the work that uses it, and the runners must outlast that work.
PlanRunner::~PlanRunner() { gpu_memory_.reset(); }

PlanRunner::Memory& PlanRunner::memory_on(Device device) {
  if (device == Device::Host) return host_memory_;
  if (!gpu_memory_)
    gpu_memory_ = {Slots(&queue_.gpu()), Slots(&queue_.gpu()), Slots(&queue_.gpu())};
  return *gpu_memory_;
}

const Runners& PlanRunner::runners_of(std::size_t stage, bool profiles) {
  Runners& runners = profiles ? kept_[stage].profiling : kept_[stage].runners;
  if (runners.empty()) runners = create_runners(plan_->stages[stage]);
  return runners;
}

bool PlanRunner::reserve(const Bindings& largest, std::size_t budget) try {
  std::map<std::size_t, std::size_t> slots;
  for (const Plan::Buffer& buffer : plan_->buffers) {
    const std::size_t bytes = buffer.device == Device::Gpu ? bytes_to_reserve(buffer, largest) : 0;
    if (bytes > 0) slots[buffer.slot] = std::max(slots[buffer.slot], bytes);
  }
  for (const std::size_t bytes : std::views::values(slots)) {
    if (bytes > budget) return false;
    budget -= bytes;
  }
  const std::shared_ptr<void> current = queue_.gpu().make_current();
  Memory& memory = memory_on(Device::Gpu);
  memory.scratch.limit_to(budget);
  for (std::size_t stage = 0; stage < kept_.size(); ++stage) {
    if (!plan_->stages[stage].is_captured || !are_bound(plan_->stages[stage].symbols, largest)) {
      continue;
    }
    for (const auto& runner : runners_of(stage)) runner->reserve(largest, memory.scratch);
  }
  memory.scratch.limit_to(std::nullopt);
  for (const auto& [slot, bytes] : slots) {
    memory.values.tensor(slot, DType::UInt8, {static_cast<std::int64_t>(bytes)});
  }
  return true;
} catch (const Error&) {
  // Sizes that no memory holds may also overflow a count of bytes.
  gpu_memory_.reset();
  for (Kept& kept : kept_) kept.runners.clear();
  return false;
}

const Tensor& PlanRunner::input(std::size_t position, const CallFrame& call) const {
  const std::optional<std::size_t>& state = plan_->input_states[position];
  if (state) return states_.present(*state);
  const auto found = stand_ins_.find(position);
  return found != stand_ins_.end() ? found->second : call.arguments.inputs[position];
}

const Tensor& PlanRunner::stand_in(std::size_t input, std::size_t slot, Device device,
                                   const CallFrame& call) {
  const Tensor& given = this->input(input, call);
  const Tensor copy = memory_on(device).stand_ins.tensor(slot, given.dtype(), given.shape());
  copy_from_caller(given, copy, call);
  return stand_ins_[input] = copy;
}

bool PlanRunner::is_updated_in(const Tensor& target, const Plan::Update& update,
                               const CallFrame& call) const {
  const Plan::Buffer& buffer = plan_->buffers[plan_->outputs[update.output].value()];
  return suits(target, buffer) && (!buffer.is_frozen || call.is_bound());
}

void PlanRunner::place_inputs(CallFrame& call) {
  stand_ins_.clear();
  set_aside_.clear();
  updated_in_place_.assign(plan_->input_states.size(), nullptr);
  const bool writes_callers = call.kind != Kind::Rehearsed;
  for (const auto [input, output] : call.shared) {
    const Tensor& given = call.arguments.inputs[input];
    const auto update = std::ranges::find(plan_->updates, output, &Plan::Update::output);
    const auto passed = plan_->passed_inputs.find(output);
    if (!writes_callers || (passed != plan_->passed_inputs.end() && passed->second == input))
      continue;
    if (update != plan_->updates.end() && update->input == input &&
        is_updated_in(given, *update, call)) {
      updated_in_place_[input] = &given;
    } else {
      set_aside_.emplace_back(stand_in(input, 2 * input, given.device(), call), given);
    }
  }
  for (const Plan::Update& update : plan_->updates) {
    if (updated_in_place_[update.input] != nullptr) continue;
    if (writes_callers && is_updated_in(destination(update.output, call), update, call)) {
      copy_from_caller(input(update.input, call), destination(update.output, call), call);
      const Tensor& target = destination(update.output, call);
      stand_ins_[update.input] = {target.dtype(), target.shape(), target.data(), target.device()};
    } else {
      const Device device = plan_->buffers[plan_->outputs[update.output].value()].device;
      stand_in(update.input, 2 * update.input + 1, device, call);
    }
  }
}

Tensor& PlanRunner::destination(std::size_t output, CallFrame& call) {
  std::optional<Tensor>& tensor = call.outputs[output];
  if (!tensor) {
    const Type& type = plan_->graph->outputs()[output].value->type;
    Gpu* gpu = call.fresh_device == Device::Gpu ? &queue_.gpu() : nullptr;
    const Dims shape = evaluate(type.shape, sizes_);
    if (call.finder != nullptr) return tensor.emplace((*call.finder)(output, shape));
    tensor = call.allocator != nullptr ? (*call.allocator)(type.dtype, shape)
                                       : allocate_tensor(type.dtype, shape, gpu);
  }
  return *tensor;
}

const Tensor& PlanRunner::in_slot(std::size_t index, DType dtype, const Dims& shape) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  slot_views_[index] = memory_on(buffer.device).values.tensor(buffer.slot, dtype, shape);
  return *(buffers_[index] = &slot_views_[index]);
}

const Tensor& PlanRunner::place(std::size_t index, CallFrame& call) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  if (buffer.update) return *(buffers_[index] = &input(plan_->updates[*buffer.update].input, call));
  if (buffer.state && states_.next(*buffer.state).device() == buffer.device) {
    return *(buffers_[index] = &states_.next(*buffer.state));
  }
  const bool is_callers = buffer.model_output && call.kind != Kind::Rehearsed;
  if (is_callers && (!buffer.is_frozen || call.is_bound())) {
    const Tensor& target = destination(*buffer.model_output, call);
    if (suits(target, buffer)) return *(buffers_[index] = &target);
  }
  const Type& type = buffer.value->type;
  return in_slot(index, type.dtype, evaluate(type.shape, sizes_));
}

void PlanRunner::copy_from_caller(const Tensor& from, const Tensor& to, const CallFrame& call) {
  call.returns_early ? queue_.copy_at_once(from, to) : queue_.copy(from, to);
}

void PlanRunner::fetch(std::size_t index, const CallFrame& call) {
  const Plan::Buffer& buffer = plan_->buffers[index];
  if (buffer.copy_of) {
    const Tensor& source = *buffers_[*buffer.copy_of];
    return queue_.copy(source, in_slot(index, source.dtype(), source.shape()));
  }
  const std::size_t position = buffer.model_input.value();
  const Tensor& source = input(position, call);
  const bool may_move = buffer.is_frozen && call.kind == Kind::Plain &&
                        !plan_->input_states[position] && !buffer.update &&
                        !histories_[index].is_steady_at(source.data());
  if (!may_move && suits(source, buffer)) {
    buffers_[index] = &source;
  } else {
    copy_from_caller(source, in_slot(index, source.dtype(), source.shape()), call);
  }
}

/// Counts the writes up to `count` as made. One that then is not has no rows to put back.
void PlanRunner::clear_records(std::size_t count, CallFrame& call, Stream stream) {
  Settlement clearing;
  for (const Plan::Write& write : std::span(plan_->writes).first(count).subspan(writes_made_)) {
    place(write.replaced, call);
    const Tensor& places = place(write.places, call);
    clearing.repairs.push_back({.to = places.data(), .bytes = places.byte_count(), .fill = 0xff});
  }
  queue_.gpu().settle(clearing, stream);
  writes_made_ = count;
}

void PlanRunner::run_steps(std::size_t stage, const Runners& runners, CallFrame& call,
                           Bindings& sizes, Stream stream, bool is_captured) {
  const Device device = plan_->stages[stage].device;
  // At new sizes a runner may fail between its launches, as for want of memory.
  const bool may_fail_midway = device == Device::Gpu && !is_captured && !plan_->writes.empty() &&
                               kept_[stage].written_at != sizes;
  for (std::size_t index = 0; index < runners.size(); ++index) {
    const Plan::Step& step = plan_->stages[stage].steps[index];
    const TraceRange range(step.name);
    std::vector<Tensor>& inputs = kept_[stage].inputs[index];
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      point_at(inputs[input], *buffers_[step.inputs[input]]);
    }
    if (may_fail_midway && step.writes_so_far > writes_made_) {
      clear_records(step.writes_so_far, call, stream);
    }
    const auto output = [&](std::size_t result) { return place(step.outputs.at(result), call); };
    Frame frame = {inputs, std::ref(output), sizes, memory_on(device).scratch, stream, is_captured};
    if (call.times == nullptr) {
      runners[index]->run(frame);
    } else {
      Gpu* gpu = device == Device::Gpu ? &queue_.gpu() : nullptr;
      call.times->push_back(time_step(*runners[index], frame, gpu));
    }
    if (!is_captured) writes_made_ = step.writes_so_far;
  }
  if (may_fail_midway) kept_[stage].written_at = sizes;
}

void PlanRunner::run_directly(std::size_t stage, CallFrame& call) {
  const Runners& runners = runners_of(stage, call.times != nullptr);
  queue_.end_script();
  if (plan_->stages[stage].device == Device::Host) {
    queue_.finish_copies();
    const ThreadLimit threads(threads_);
    return run_steps(stage, runners, call, sizes_, nullptr, /*is_captured=*/false);
  }
  queue_.expect_work();
  const std::shared_ptr<void> current = queue_.gpu().make_current();
  run_steps(stage, runners, call, sizes_, queue_.stream(), call.kind == Kind::Recorded);
  if (!plan_->stages[stage].is_captured) plan_->graph->symbols().check(sizes_);
}

void PlanRunner::end_on(Stream stream, const std::function<void()>& ending) {
  // In a capture none has been made yet, but all will have been when this part runs.
  const Replacing all_made(writes_made_, plan_->writes.size());
  queue_.divert(stream, ending);
}

bool PlanRunner::run_in_new_graph(std::size_t stage, CallFrame& call,
                                  const std::function<void()>& ending) {
  const auto enqueue = [&](const Runners& runners, Stream stream, bool is_captured) {
    run_steps(stage, runners, call, sizes_, stream, is_captured);
    if (ending) end_on(stream, ending);
  };
  Gpu::Replay graph = try_capturing(queue_.gpu(), runners_of(stage), queue_.stream(), enqueue,
                                    kept_[stage].failed_captures);
  if (!graph) return false;
  log(LogLevel::Debug, "captured a CUDA graph for {}", sizes_);
  queue_.add(std::move(graph));
  return true;
}

void PlanRunner::run_in_cached_graph(std::size_t stage, CallFrame& call,
                                     const std::function<void()>& ending) {
  std::vector<void*> addresses;
  for (const Plan::Step& step : plan_->stages[stage].steps) {
    for (const std::size_t input : step.inputs) addresses.push_back(buffers_[input]->data());
    for (const std::size_t output : step.outputs) addresses.push_back(place(output, call).data());
  }
  if (ending) {
    for (const Tensor& input : call.arguments.inputs) addresses.push_back(input.data());
    for (const auto& output : call.outputs) addresses.push_back(output ? output->data() : nullptr);
    for (const Tensor* buffer : buffers_) addresses.push_back(buffer->data());
  }
  // A size that was found in the data must not cost a graph to a stage that does not use it.
  Bindings sizes = call.arguments.sizes;
  for (const std::string& symbol : plan_->stages[stage].symbols) {
    if (const auto found = sizes_.find(symbol); found != sizes_.end()) sizes.insert(*found);
  }
  const auto enqueue = [&](const Runners& runners, Stream stream, bool is_captured) {
    run_steps(stage, runners, call, sizes, stream, is_captured);
    if (ending) end_on(stream, ending);
  };
  std::optional<GraphCache>& graphs = kept_[stage].graphs[states_.side()];
  if (!graphs) graphs.emplace(plan_->stages[stage], queue_.gpu(), memory_on(Device::Gpu).scratch);
  queue_.expect_work();
  queue_.note_replay(graphs->run(sizes, addresses, queue_.stream(), enqueue));
}

void PlanRunner::run(CallFrame& call, const std::function<void()>& ending) {
  sizes_ = call.arguments.sizes;
  writes_made_ = 0;
  place_inputs(call);
  const bool is_direct =
      call.times != nullptr || call.kind == Kind::Rehearsed || call.kind == Kind::Recorded;
  // That spares a launch for the verdict, and the gap before it on the GPU.
  const bool can_end_in_graph = call.is_bound() && plan_->verdict && call.returns_early &&
                                plan_->is_one_graph() && call.reads_only_the_gpu();
  const std::function<void()> none;
  const std::function<void()>& within = can_end_in_graph ? ending : none;
  bool has_ended = false;
  for (std::size_t index = 0; index < kept_.size(); ++index) {
    const Plan::Stage& stage = plan_->stages[index];
    for (const std::size_t buffer : stage.fetched) fetch(buffer, call);
    if (stage.is_frozen() && !is_direct) {
      run_in_cached_graph(index, call, within);
      has_ended = can_end_in_graph;
    } else if (call.kind == Kind::Repeated && run_in_new_graph(index, call, within)) {
      has_ended = can_end_in_graph;
    } else {
      run_directly(index, call);
    }
    writes_made_ = stage.steps.back().writes_so_far;
  }
  if (!has_ended) ending();
}

const Tensor& PlanRunner::result(std::size_t output, const CallFrame& call, Device wanted) {
  if (const auto& buffer = plan_->outputs[output]) return *buffers_[*buffer];
  const Value* value = plan_->graph->outputs()[output].value;
  if (!value->constant) return input(plan_->passed_inputs.at(output), call);
  const Tensor& constant = value->constant->tensor;
  if (wanted == Device::Host) return constant;
  // A copy from the host may wait for the stream, so it is made once.
  if (!uploaded_outputs_.contains(output)) {
    const Tensor uploaded = allocate_tensor(constant.dtype(), constant.shape(), &queue_.gpu());
    queue_.copy(constant, uploaded);
    uploaded_outputs_[output] = uploaded;
  }
  return uploaded_outputs_[output];
}

void PlanRunner::deliver(std::size_t output, const Tensor& to, const CallFrame& call) {
  const Tensor& from = result(output, call, to.device());
  if (to.data() == from.data()) return;
  plan_->outputs[output] ? queue_.copy(from, to) : copy_from_caller(from, to, call);
}

void PlanRunner::add_undoing(std::vector<Settlement::Repair>& repairs) const {
  for (const Plan::Write& write :
       std::views::reverse(std::span(plan_->writes).first(writes_made_))) {
    const std::optional<std::size_t>& state = plan_->input_states[write.input];
    const Tensor* written = state ? &states_.present(*state) : updated_in_place_[write.input];
    if (written == nullptr) continue;
    repairs.push_back(putting_back(buffer(write.replaced), buffer(write.places), *written));
    repairs.back().lane = write.input;
  }
}

const Plan::Step* PlanRunner::find_uncapturable() {
  for (std::size_t stage = 0; stage < kept_.size(); ++stage) {
    const Runners& runners = runners_of(stage);
    for (std::size_t step = 0; step < runners.size(); ++step) {
      if (!runners[step]->can_capture(queue_.stream())) return &plan_->stages[stage].steps[step];
    }
  }
  return nullptr;
}

}  // namespace offramp

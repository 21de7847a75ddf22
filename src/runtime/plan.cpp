#include "runtime/plan.h"

#include <algorithm>

#include "ops/overwrite.h"
#include "passes/in_place/in_place.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

class Planner {
 public:
  explicit Planner(Plan& plan) : plan_(plan) {
    for (const Value* input : plan.graph->inputs()) inputs_.emplace(input, inputs_.size());
    plan.input_states.resize(inputs_.size());
    const std::vector<State>& states = plan.graph->states();
    for (std::size_t index = 0; index < states.size(); ++index) {
      plan.input_states[states[index].input] = index;
    }
  }

  void add(const CompiledRegion& region) {
    const bool is_captured = region.device == Device::Gpu && !region.is_direct;
    if (plan_.stages.empty() || region.is_direct || plan_.stages.back().device != region.device ||
        plan_.stages.back().is_captured != is_captured) {
      plan_.stages.push_back({region.device, is_captured});
      stage_start_ = ++now_;
    } else if (region.device == Device::Host) {
      ++now_;
    }
    Plan::Stage& stage = plan_.stages.back();
    stage.symbols.merge(region.part.graph->free_symbols());
    stage.keeps_graphs = stage.keeps_graphs && region.executable->keeps_graphs();
    const bool is_on_gpu = region.device == Device::Gpu;
    Plan::Step step = {region.executable, region.name};
    for (const Value* value : region.part.inputs) {
      const std::size_t buffer = read(value, region.device);
      if (is_on_gpu) align(buffer, region.executable->input_alignment(step.inputs.size()));
      step.inputs.push_back(buffer);
    }
    for (const Value* value : region.part.outputs) {
      step.outputs.push_back(homes_[value] = create({value, region.device}, now_));
      if (is_on_gpu) align(step.outputs.back(), Gpu::kAlignment);
    }
    for (const Value* value : region.part.outputs) {
      if (produced_by<ops::Overwrite>(value) && value == value->producer->output()) {
        add_write(*value->producer);
      }
    }
    step.writes_so_far = plan_.writes.size();
    stage.steps.push_back(std::move(step));
  }

  void finish() {
    ++now_;
    const std::vector<State>& states = plan_.graph->states();
    const std::size_t own_outputs = passes::count_own_outputs(*plan_.graph);
    for (const Output& output : plan_.graph->outputs()) {
      const std::size_t position = plan_.outputs.size();
      plan_.outputs.emplace_back();
      if (inputs_.contains(output.value)) plan_.passed_inputs[position] = inputs_[output.value];
      if (!homes_.contains(output.value)) continue;
      const std::size_t buffer = plan_.outputs.back().emplace(homes_[output.value]);
      lifetimes_[buffer].last = now_;
      Plan::Buffer& written = plan_.buffers[buffer];
      const auto state = std::ranges::find(states, position, &State::output);
      const bool is_for_caller = state == states.end() && position < own_outputs;
      if (is_for_caller && !written.model_output) {
        written.model_output = position;
        if (written.update) plan_.updates[*written.update].output = position;
      }
      if (state != states.end() && !written.state) written.state = state - states.begin();
    }
    for (const Plan::Stage& stage : plan_.stages) {
      if (stage.is_frozen()) freeze(stage);
    }
    assign_slots_on(Device::Host);
    assign_slots_on(Device::Gpu);
  }

 private:
  void add_write(const Node& node) {
    const Value* old = node.input(0);
    while (old->producer != nullptr) old = old->producer->input(0);
    const std::size_t input = inputs_.at(old);
    Plan::Buffer& written = plan_.buffers[homes_.at(node.output(0))];
    written.state = plan_.input_states[input];
    if (!written.state) {
      std::vector<Plan::Update>& updates = plan_.updates;
      written.update = std::ranges::find(updates, input, &Plan::Update::input) - updates.begin();
      if (written.update == updates.size()) updates.push_back({input});
      plan_.buffers[places_.at({old, written.device})].update = written.update;
    }
    if (node.outputs.size() == 1) return;
    plan_.writes.push_back({input, homes_.at(node.output(1)), homes_.at(node.output(2))});
  }

  void align(std::size_t buffer, std::size_t bytes) {
    plan_.buffers[buffer].alignment = std::max(plan_.buffers[buffer].alignment, bytes);
  }

  void freeze(const Plan::Stage& stage) {
    for (const Plan::Step& step : stage.steps) {
      for (const std::size_t buffer : step.inputs) plan_.buffers[buffer].is_frozen = true;
      for (const std::size_t buffer : step.outputs) plan_.buffers[buffer].is_frozen = true;
    }
  }

  std::size_t create(const Plan::Buffer& buffer, std::size_t time) {
    plan_.buffers.push_back(buffer);
    align(plan_.buffers.size() - 1, std::max(bit_width(buffer.value->dtype()) / 8, 1));
    lifetimes_.push_back({time, time});
    return places_[{buffer.value, buffer.device}] = plan_.buffers.size() - 1;
  }

  std::size_t read(const Value* value, Device device) {
    if (!places_.contains({value, device})) {
      Plan::Buffer buffer = {value, device};
      if (homes_.contains(value)) {
        const std::size_t home = buffer.copy_of.emplace(homes_[value]);
        lifetimes_[home].last = std::max(lifetimes_[home].last, stage_start_);
      } else {
        buffer.model_input = inputs_.at(value);
      }
      plan_.stages.back().fetched.push_back(create(buffer, stage_start_));
    }
    const std::size_t buffer = places_[{value, device}];
    lifetimes_[buffer].last = now_;
    return buffer;
  }

  void assign_slots_on(Device device) {
    std::vector<Plan::Buffer*> buffers;
    std::vector<Lifetime> lifetimes;
    for (std::size_t index = 0; index < plan_.buffers.size(); ++index) {
      if (plan_.buffers[index].device != device) continue;
      buffers.push_back(&plan_.buffers[index]);
      lifetimes.push_back(lifetimes_[index]);
    }
    const std::vector<std::size_t> slots = assign_slots(lifetimes);
    for (std::size_t index = 0; index < buffers.size(); ++index)
      buffers[index]->slot = slots[index];
  }

  Plan& plan_;
  std::unordered_map<const Value*, std::size_t> inputs_;  // Their positions.
  // A GPU stage is one moment, since all its memory must be in place before any of it is queued.
  std::size_t now_ = 0;
  std::size_t stage_start_ = 0;
  std::vector<Lifetime> lifetimes_;                      // Of each buffer.
  std::unordered_map<const Value*, std::size_t> homes_;  // Where a region writes each value.
  std::map<std::pair<const Value*, Device>, std::size_t> places_;
};

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> whole, const std::vector<CompiledRegion>& regions,
           Faults checked)
    : graph(std::move(whole)),
      faults(std::make_shared<Faults>(std::move(checked))),
      verdict(passes::find_verdict(*graph)) {
  Planner planner(*this);
  for (const CompiledRegion& region : regions) planner.add(region);
  planner.finish();
}

bool Plan::is_one_graph() const {
  // The host reads a verdict that is a constant.
  return stages.size() == 1 && stages[0].is_captured && (!verdict || outputs[*verdict]);
}

bool Plan::uses_gpu() const { return std::ranges::count(stages, Device::Gpu, &Stage::device) > 0; }

}  // namespace offramp

#include "backends/cuda/schedule/scheduler.h"

#include <algorithm>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/lower.h"
#include "backends/cuda/routines/routines.h"
#include "backends/cuda/schedule/signature.h"
#include "backends/cuda/schedule/stocking.h"
#include "device/slots.h"
#include "ops/movement.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

std::string label_of(const Group& group) {
  std::vector<std::string> labels;
  for (const Node* node : group.nodes) {
    if (!node->op.as<ops::Reshape>()) labels.push_back(node->op.label());
  }
  return fmt::to_string(fmt::join(labels, ", "));
}

const Task* find_task(const Schedule& schedule, const std::string& signature) {
  const auto own = std::ranges::find(schedule.tasks, signature, &Task::signature);
  if (own != schedule.tasks.end()) return &*own;
  for (const Schedule* body : schedule.bodies()) {
    if (const Task* nested = find_task(*body, signature)) return nested;
  }
  return nullptr;
}

class Scheduler {
 public:
  Scheduler(const Graph& region, const Order& order)
      : order_(order),
        lowered_(lower(expand(region, order.target), order.target)),
        fusion_(fuse(lowered_.graph, order.target)),
        workshop_{lowered_.graph.symbols(), fusion_.constants, order.target},
        samples_(sample_sizes(region, order.profiles)) {}

  Draft run() && {
    for (const Group& group : fusion_.groups) {
      (group.is_setup ? schedule_.setup : schedule_.steps).push_back(step_of(group));
    }
    std::ranges::move(stock_tasks(schedule_, vacancies_, workshop_, samples_, order_.timer),
                      std::back_inserter(draft_.trials));
    plan_memory();
    return std::move(draft_);
  }

 private:
  Step step_of(const Group& group) {
    Step step = {task_of(group), {}, {}, to_text(group.nodes.back()->source)};
    for (const Node* node : group.nodes) {
      const std::string& name = node->source->name;
      if (!name.empty() && std::ranges::count(step.nodes, name) == 0) step.nodes.push_back(name);
    }
    return step;
  }

  std::size_t task_of(const Group& group) {
    const std::string signature = signature_of(group, workshop_) + forced_;
    const bool has_bodies = group.anchor != nullptr && !group.anchor->bodies.empty();
    const auto [entry, is_new] = tasks_.try_emplace(signature, schedule_.tasks.size());
    // A signature does not see into bodies.
    if (!is_new && !has_bodies) return entry->second;
    Task& task = schedule_.tasks.emplace_back(signature, label_of(group), types_of(group.operands),
                                              group.reads, group.stored.size());
    if (group.anchor != nullptr && has_routine(group.anchor->op) &&
        !is_slice_scatter(*group.anchor)) {
      task.waits = routine_waits(*group.anchor, order_.target);
      task.variants = {{.name = std::string(group.anchor->op.name()),
                        .commands = {routine_call(group, task.waits)}}};
    } else if (const Task* earlier =
                   order_.earlier ? find_task(*order_.earlier, signature) : nullptr) {
      task = *earlier;
    } else {
      vacancies_.push_back({schedule_.tasks.size() - 1, &group});
    }
    return schedule_.tasks.size() - 1;
  }

  RoutineCall routine_call(const Group& group, bool waits) {
    const Node& node = *group.anchor;
    RoutineCall call = {std::make_shared<Routine>(node.op, types_of(node.inputs),
                                                  types_of(node.outputs), waits, order_.target),
                        {}};
    for (const Values& values : {node.inputs, node.outputs}) {
      for (const Value* value : values) call.operands.push_back(group.operand_of(value));
    }
    for (const auto& body : node.bodies) {
      Draft nested = draft_schedule(*body, order_);
      if (waits && !nested.schedule->symbols) nested.schedule->symbols = body->symbols();
      call.bodies.push_back(nested.schedule);
      std::ranges::move(nested.trials, std::back_inserter(draft_.trials));
    }
    return call;
  }

  Place constant_place(const Value* value) {
    const std::size_t index = schedule_.constants++;
    if (value->constant) {
      const auto original = lowered_.originals.find(value);
      schedule_.uploads.push_back({index, value->constant->tensor,
                                   original != lowered_.originals.end()
                                       ? order_.weights.find(original->second)
                                       : std::nullopt});
    }
    return {Memory::Constant, index};
  }

  void plan_memory() {
    const Graph& graph = lowered_.graph;
    std::unordered_map<const Value*, Place> places;
    for (const Value* input : graph.inputs()) places[input] = {Memory::Input, schedule_.inputs++};
    for (const Output& output : graph.outputs()) {
      places[home_of(output.value)] = {Memory::Output, schedule_.outputs.size()};
      schedule_.outputs.push_back(output.value->type);
    }

    std::vector<Lifetime> lifetimes;
    auto setup = schedule_.setup.begin();
    std::size_t now = 0;
    for (const Group& group : fusion_.groups) {
      Step& step = group.is_setup ? *setup++ : schedule_.steps[now++];
      for (const Value* value : group.operands) {
        const auto [entry, is_new] = places.try_emplace(value, Memory::Scratch, lifetimes.size());
        Place& place = entry->second;
        if (is_new && (group.is_setup || value->constant)) place = constant_place(value);
        if (is_new && place.memory == Memory::Scratch) lifetimes.push_back({now, now});
        if (place.memory == Memory::Scratch) lifetimes[place.index].last = now;
        step.operands.push_back(place);
      }
    }
    const std::vector<std::size_t> slots = assign_slots(lifetimes);
    for (Step& step : schedule_.steps) {
      for (Place& place : step.operands) {
        if (place.memory != Memory::Scratch) continue;
        place.index = slots[place.index];
        schedule_.slots = std::max(schedule_.slots, place.index + 1);
      }
    }
    if (schedule_.waits()) schedule_.symbols = graph.symbols();
  }

  const Order& order_;
  Lowered lowered_;
  Fusion fusion_;
  Workshop workshop_;
  Samples samples_;
  std::string forced_ = forced_variant();
  Draft draft_ = {std::make_shared<Schedule>(), {}};
  Schedule& schedule_ = *draft_.schedule;
  std::unordered_map<std::string, std::size_t> tasks_;  // By signature.
  std::vector<Vacancy> vacancies_;
};

}  // namespace

Draft draft_schedule(const Graph& region, const Order& order) {
  return Scheduler(region, order).run();
}

}  // namespace offramp::cuda

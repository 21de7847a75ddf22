#include "backends/cuda/schedule/scheduler.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/lower.h"
#include "backends/cuda/routines/routines.h"
#include "backends/cuda/schedule/offers.h"
#include "backends/cuda/schedule/signature.h"
#include "backends/cuda/schedule/variants.h"
#include "device/slots.h"
#include "ops/movement.h"
#include "ops/overwrite.h"
#include "support/log.h"
#include "support/share_out.h"

namespace offramp::cuda {
namespace {

// Where nothing is timed, one more kernel must promise this much.
constexpr double kEstimatedSlack = 0.25;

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

/// Leaves the variant of that name, as the first choice wherever it applies.
void force(Offers& offers, const std::string& name) {
  const auto is_forced = [&](const Offer& offer) { return offer.variant.name == name; };
  const auto forced = std::ranges::find_if(offers, is_forced);
  if (forced == offers.end()) return;
  forced->variant.cost = {{{1e-6}}};
  forced->variant.serves_only_prepared = false;
}

class Scheduler {
 public:
  Scheduler(const Graph& region, const Order& order)
      : order_(order),
        lowered_(lower(expand(region, order.target))),
        fusion_(fuse(lowered_.graph)),
        workshop_{lowered_.graph.symbols(), fusion_.constants, order.target},
        samples_(sample_sizes(region, order.profiles)) {
    if (const char* name = std::getenv("OFFRAMP_CUDA_VARIANT")) forced_ = name;
  }

  Draft run() && {
    for (const Group& group : fusion_.groups) {
      (group.is_setup ? schedule_.setup : schedule_.steps).push_back(step_of(group));
    }
    std::vector<std::optional<Trial>> trials(examples_.size());
    share_out(examples_.size(), [&](std::size_t task) { trials[task] = fill(task); });
    for (std::optional<Trial>& trial : trials) {
      if (trial) draft_.trials.push_back(*std::move(trial));
    }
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
    examples_.push_back(&group);
    Task& task = schedule_.tasks.emplace_back(signature, label_of(group), types_of(group.operands),
                                              group.reads, group.stored.size());
    if (group.anchor != nullptr && has_routine(group.anchor->op) &&
        !is_slice_scatter(*group.anchor)) {
      task.waits = routine_waits(*group.anchor, order_.target);
      task.variants = {{.name = std::string(group.anchor->op.name()),
                        .commands = {routine_call(group, task.waits)}}};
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

  /// Gives a task its variants, and says what is left to time. Several threads do this at once.
  std::optional<Trial> fill(std::size_t index) {
    Task& task = schedule_.tasks[index];
    const Group& group = *examples_[index];
    if (!task.variants.empty()) return std::nullopt;
    if (const Task* earlier =
            order_.earlier ? find_task(*order_.earlier, task.signature) : nullptr) {
      task = *earlier;
      return std::nullopt;
    }

    Offers offers = offers_for(group, workshop_);
    force(offers, forced_);
    const Trial trial = {&schedule_, index, restricted(samples_, symbols_of(group)),
                         workshop_.symbols};
    std::vector<Selection::Entry> entries;
    std::vector<std::string_view> names;
    for (Offer& offer : offers) {
      for (const Sample& sample : trial.samples) {
        if (offer.is_library && sample.is_usual && sample.can_run &&
            offer.variant.meets_conditions(sample.sizes)) {
          offer.variant.prepared.push_back(sample.sizes);
        }
      }
      entries.push_back({&offer.variant, offer.is_library});
      names.push_back(offer.variant.name);
    }
    log(LogLevel::Debug, "a step does {} by one of: {}", task.label, fmt::join(names, ", "));

    // Made-up rows would be named twice, which leaves a write's result open.
    const bool writes_state = group.anchor != nullptr && group.anchor->op.as<ops::Overwrite>();
    const bool is_timed = order_.timer != nullptr && !group.is_setup && offers.size() > 1 &&
                          !writes_state && std::ranges::any_of(trial.samples, &Sample::can_run);
    if (is_timed && recall_timings(trial, *order_.timer)) {
      for (Variant& variant : task.variants) {
        const auto is_named = [&](const Offer& offer) {
          return offer.variant.name == variant.name;
        };
        variant.commands = std::ranges::find_if(offers, is_named)->generate();
      }
      return std::nullopt;
    }
    const Selection selection(entries, trial.samples, workshop_.symbols);
    const Chosen chosen = is_timed ? selection.worth_timing()
                                   : selection.covering(selection.estimates(), kEstimatedSlack);
    for (std::size_t offer = 0; offer < offers.size(); ++offer) {
      if (chosen[offer])
        task.variants.emplace_back(offers[offer].variant).commands = offers[offer].generate();
    }
    return is_timed && task.variants.size() > 1 ? std::optional(trial) : std::nullopt;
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
  std::string forced_;
  Draft draft_ = {std::make_shared<Schedule>(), {}};
  Schedule& schedule_ = *draft_.schedule;
  std::unordered_map<std::string, std::size_t> tasks_;  // By signature.
  std::vector<const Group*> examples_;                  // Of each task.
};

}  // namespace

Draft draft_schedule(const Graph& region, const Order& order) {
  return Scheduler(region, order).run();
}

}  // namespace offramp::cuda

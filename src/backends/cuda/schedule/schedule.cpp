#include "backends/cuda/schedule/schedule.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/gemm/sm90.h"
#include "backends/cuda/libraries/library_ways.h"
#include "backends/cuda/loops/loops.h"
#include "backends/cuda/lower/lower.h"
#include "backends/cuda/routines/routines.h"
#include "ops/movement.h"

namespace offramp::cuda {
namespace {

std::vector<Way> product_ways(const Group& group, const Workshop& workshop) {
  std::vector<Way> ways = pointwise_ways(group, workshop);
  ways[0].estimate = [&group, &workshop](const Bindings& sizes) {
    const auto at = [&](const Size& size) { return static_cast<double>(size.evaluate(sizes)); };
    const double work = at(multiplications(*group.anchor));
    const double depth = work / std::max(at(product(group.anchor->output()->shape())), 1.0);
    return std::optional(3 + depth / 10 + work / (workshop.target.multiprocessors * 2e3));
  };
  std::ranges::move(wgmma_ways(group, workshop), std::back_inserter(ways));
  std::ranges::move(library_product_ways(group, workshop), std::back_inserter(ways));
  return ways;
}

std::optional<double> estimate_of(const Way& way, const Bindings& sizes) {
  return way.estimate ? way.estimate(sizes) : 0;
}

}  // namespace

Task::Task(Step step) : step_(std::move(step)) {
  if (const char* name = std::getenv("OFFRAMP_CUDA_WAY")) forced_ = name;
  std::string text = forced_;
  for (const Node* node : step_.nodes) {
    text += fmt::format("{} {} {}\n", to_text(node->op), types_of(node->inputs),
                        types_of(node->outputs));
    const std::string& name = node->source->name;
    if (!name.empty() && std::ranges::count(node_names_, name) == 0) node_names_.push_back(name);
  }
  trace_name_ = fmt::to_string(fmt::join(node_names_, " + "));
  signature_ = fmt::format("{:016x}", hash_bytes(text));
}

std::string Task::label() const {
  std::vector<std::string> labels;
  for (const Node* node : step_.nodes) {
    if (!node->op.as<ops::Reshape>()) labels.push_back(node->op.label());
  }
  return fmt::to_string(fmt::join(labels, ", "));
}

const Method& Task::method(std::size_t way) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = methods_.find(way); found != methods_.end()) return found->second;
  const Method& made = methods_.emplace(way, step_.ways.at(way).make()).first->second;
  for (const auto& kernel : made.kernels) {
    if (saved_->contains(kernel->key())) kernel->restore(saved_->at(kernel->key()));
  }
  return made;
}

bool Task::is_made(std::size_t way) const {
  const std::scoped_lock lock(mutex_);
  return methods_.contains(way);
}

void Task::restore(std::shared_ptr<const Binaries> saved, bool may_compile) {
  saved_ = std::move(saved);
  may_compile_ = may_compile;
}

bool Task::has_code(const Method& method) const {
  return std::ranges::all_of(method.kernels,
                             [&](const auto& kernel) { return saved_->contains(kernel->key()); });
}

std::vector<std::pair<double, std::size_t>> Task::ranking(const Bindings& sizes) const {
  std::vector<std::pair<double, std::size_t>> ranked;
  for (std::size_t way = 0; way < step_.ways.size(); ++way) {
    if (const auto estimate = estimate_of(step_.ways[way], sizes))
      ranked.emplace_back(*estimate, way);
  }
  std::ranges::sort(ranked);
  const auto is_forced = [&](const auto& entry) {
    return step_.ways[entry.second].name == forced_;
  };
  if (const auto forced = std::ranges::find_if(ranked, is_forced); forced != ranked.end()) {
    return {*forced};
  }
  return ranked;
}

std::size_t Task::choose(const Bindings& sizes) const {
  std::vector<std::pair<double, std::size_t>> order;
  for (const auto& [timed, way] : winners_) {
    const std::optional<double> now = estimate_of(step_.ways[way], sizes);
    const std::optional<double> then = estimate_of(step_.ways[way], timed);
    if (!now || !then) continue;
    const double distance = timed == sizes ? -1 : std::abs(std::log(*now / *then));
    if (distance < std::log(1.5)) order.emplace_back(distance, way);
  }
  std::ranges::sort(order);
  std::ranges::copy(ranking(sizes), std::back_inserter(order));
  for (const auto& [unused, way] : order) {
    if ((may_compile_ || has_code(method(way))) && method(way).suits(sizes)) return way;
  }
  require(may_compile_, "no_rebuild forbids compiling a kernel for {} at {}", label(), sizes);
  fail("no kernel can run {} at {}", label(), sizes);
}

Schedule::Schedule(const Graph& region, const Target& target, const Backend& backend)
    : graph_(lower(expand(region, target))),
      fusion_(fuse(graph_)),
      workshop_{graph_.symbols(), fusion_.constants, target} {
  for (const Group& group : fusion_.groups) {
    const Task& task = (group.is_setup ? setup : tasks).emplace_back(step_of(group, backend));
    waits = waits || task.step().waits;
  }
  plan_memory();
}

Step Schedule::step_of(const Group& group, const Backend& backend) const {
  Step step;
  if (group.anchor != nullptr && is_overwrite(*group.anchor)) {
    step.ways = overwrite_ways(group, workshop_);
  } else if (group.anchor != nullptr && has_routine(group.anchor->op)) {
    step.ways = routine_ways(*group.anchor, workshop_.target, backend);
    step.waits = backend.waits(*group.anchor);
  } else if (group.anchor != nullptr) {
    const bool multiplies = is_product(group.anchor->op);
    step.ways = multiplies ? product_ways(group, workshop_) : attention_ways(group, workshop_);
  } else {
    step.ways = group.reductions.empty() ? pointwise_ways(group, workshop_)
                                         : reduction_ways(group, workshop_);
  }
  step.nodes = group.nodes;
  step.writes = group.stored;
  // A library may leave its result there. If none does, it takes no memory.
  if (group.anchor != nullptr && group.anchor != group.nodes.back()) {
    step.writes.push_back(group.anchor->output());
  }
  std::set<const Value*> seen;
  for (const Node* node : group.nodes) {
    for (const Value* input : node->inputs) {
      if (seen.insert(home_of(input)).second) step.reads.push_back(home_of(input));
    }
    seen.insert(node->outputs.begin(), node->outputs.end());
  }
  return step;
}

void Schedule::plan_memory() {
  using enum Place::Kind;
  for (std::size_t index = 0; index < graph_.inputs().size(); ++index) {
    places[graph_.inputs()[index]] = {Input, index};
  }
  for (std::size_t index = 0; index < graph_.outputs().size(); ++index) {
    places[home_of(graph_.outputs()[index].value)] = {Output, index};
  }
  for (const Value* constant : fusion_.constants) places[constant] = {Constant};

  Values scratch;
  std::vector<Lifetime> lifetimes;
  for (std::size_t now = 0; now < tasks.size(); ++now) {
    for (const Value* value : tasks[now].step().reads) {
      if (places.at(value).kind == Scratch) lifetimes[places[value].index].last = now;
    }
    for (const Value* value : tasks[now].step().writes) {
      if (!places.try_emplace(value, Scratch, scratch.size()).second) continue;
      scratch.push_back(value);
      lifetimes.push_back({now, now});
    }
  }
  const std::vector<std::size_t> assigned = assign_slots(lifetimes);
  for (std::size_t index = 0; index < scratch.size(); ++index) {
    places[scratch[index]].index = assigned[index];
    slots = std::max(slots, assigned[index] + 1);
  }
}

}  // namespace offramp::cuda

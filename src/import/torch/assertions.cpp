#include "import/torch/assertions.h"

#include <set>
#include <utility>

#include "ops/control.h"
#include "ops/selection.h"

namespace offramp::torch {
namespace {

std::set<const Node*> nodes_behind(Values pending) {
  std::set<const Node*> nodes;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || value->producer == nullptr) continue;
    if (!nodes.insert(value->producer).second) continue;
    pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
  }
  return nodes;
}

/// Whether the requirement holds, with the number of true elements of `mask` for the symbol
/// `count`. Null unless it is linear in that.
const Value* holds_for(Builder& b, const Requirement& requirement, const std::string& count,
                       const Value* mask) {
  const Size gap = requirement.left - requirement.right;
  const Size rest = gap.substitute({{count, 0}});
  const Size factor = gap.substitute({{count, 1}}) - rest;
  if (factor == 0 || gap != factor * Size::symbol(count) + rest) return nullptr;
  const Value* ones = b.cast(b.reshape(mask, {product(mask->shape())}), DType::Int64);
  const Value* excess =
      b.add(b.mul(b.reduce(ops::ReduceKind::Sum, ones, {0}), b.size(factor)), b.size(rest));
  const bool is_equality = requirement.relation == Requirement::Relation::Equal;
  return is_equality ? b.equal(excess, 0) : b.less_equal(excess, 0);
}

}  // namespace

void Assertions::add_unused_counts(Builder& b, const Values& results) {
  const std::set<const Node*> used = nodes_behind(results);
  std::vector<const Node*> selections;
  for (const Node& node : b.graph().nodes()) {
    if (node.op.as<ops::NonZero>() && !used.contains(&node)) selections.push_back(&node);
  }
  const Source outer = b.source();
  for (const Node* node : selections) {
    b.set_source(node->source);
    for (const Requirement& requirement : std::vector(b.symbols().requirements())) {
      const std::string& count = node->op.as<ops::NonZero>()->count.name;
      if (const Value* condition = holds_for(b, requirement, count, node->input(0))) {
        add(b, condition, fmt::format("the number that it selects needs {}", requirement));
      }
    }
  }
  b.set_source(outer);
}

void Assertions::add(Builder& b, const Value* condition, const std::string& message) {
  if (ops::known_truth(condition).value_or(false)) return;
  pending_.push_back({b.cast(condition, DType::Bool),
                      "an assertion of the model fails" + (message.empty() ? "" : ": " + message),
                      b.source()});
}

const Value* Assertions::guard(Builder& b, const Value* x) {
  const Source outer = b.source();
  for (const auto& [condition, complaint, source] : std::exchange(pending_, {})) {
    b.set_source(source);
    x = b.call(ops::Expect{complaint}, {x, condition});
  }
  b.set_source(outer);
  return x;
}

}  // namespace offramp::torch

#include "passes/overflow.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/tables.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

using ValueSet = ValueTable<bool>;

void add_all(ValueSet& set, const Values& values) {
  for (const Value* value : values) set[value] = true;
}

bool is_narrow(const Value* value) {
  return value->dtype() == DType::Float16 || value->dtype() == DType::BFloat16;
}

bool is_wide_float(const Value* value) {
  return is_float(value->dtype()) && bit_width(value->dtype()) >= 16;
}

bool is_infinite_constant(const Value* value) {
  return value->constant && is_wide_float(value) &&
         !std::ranges::all_of(elements<float>(value->constant->tensor),
                              [](float number) { return std::isfinite(number); });
}

/// Whether an operand's infinity is apt to be the result's too.
bool passes_infinities_on(const Node& node) {
  const Facts facts = node.op.facts();
  // A lookup in a table that holds an infinity seldom meets it, whereas a scatter keeps it.
  if (facts.indexing) return is_one_of<ops::ScatterElements, ops::ScatterNd>(node);
  return facts.is_elementwise || facts.moves_data;
}

/// What the model itself makes infinite, as by masking logits or taking logarithms.
ValueSet infinite_by_design(const Graph& graph) {
  ValueSet found(graph);
  for (const Node& node : graph.nodes()) {
    const auto is_infinite = [&](const Value* x) { return found[x] || is_infinite_constant(x); };
    // The bounds of a clamp are often infinite, and its result is not.
    const bool clamps =
        is<ops::Binary>(node, ops::BinaryKind::Min) || is<ops::Binary>(node, ops::BinaryKind::Max);
    if (is<ops::Unary>(node, ops::UnaryKind::Log) ||
        (passes_infinities_on(node) && !clamps && std::ranges::any_of(node.inputs, is_infinite))) {
      found[node.output()] = true;
    }
  }
  return found;
}

ValueSet reached_by_narrow_floats(const Graph& graph) {
  ValueSet found(graph);
  for (const Node& node : graph.nodes()) {
    if (std::ranges::any_of(node.outputs, is_narrow) ||
        std::ranges::any_of(node.inputs, [&](const Value* x) { return found[x]; })) {
      add_all(found, node.outputs);
    }
  }
  return found;
}

Values results_to_watch(const Graph& graph) {
  const ValueSet reached = reached_by_narrow_floats(graph);
  const ValueSet by_design = infinite_by_design(graph);
  ValueSet wanted(graph);
  for (std::size_t index = 0; index < graph.outputs().size(); ++index) {
    // A state can be huge, and what is wrong in it shows in the outputs.
    if (std::ranges::count(graph.states(), index, &State::output) > 0) continue;
    wanted[graph.outputs()[index].value] = true;
  }
  Values results;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    for (const Value* output : node.outputs) {
      if (!wanted[output] || !reached[output]) continue;
      // A model that looks for infinities has a plan for them.
      const bool expects_them = is<ops::Unary>(node, ops::UnaryKind::IsInf) ||
                                is<ops::Unary>(node, ops::UnaryKind::IsNan);
      if (is_wide_float(output) && !by_design[output]) {
        results.push_back(output);
      } else if (!expects_them) {
        add_all(wanted, node.inputs);
      }
    }
  }
  return results;
}

/// Whether the operand is a weight, a table, a bias or a mask, were it an input of the model.
bool is_parameter(const Node& node, std::size_t operand) {
  if (node.op.as<ops::Gather>() || node.op.role(operand) == Role::Weight) return true;
  return operand > 0 && !node.op.as<ops::Concat>() &&
         node.input(operand)->shape() != node.output()->shape();
}

Values data_behind(const Graph& graph, const Values& results) {
  ValueSet wanted(graph);
  add_all(wanted, results);
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (std::ranges::none_of(node.outputs, [&](const Value* x) { return wanted[x]; })) {
      continue;
    }
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (!is_parameter(node, operand)) wanted[node.input(operand)] = true;
    }
  }
  for (const State& state : graph.states()) wanted[graph.inputs()[state.input]] = false;
  Values data;
  std::ranges::copy_if(graph.inputs(), std::back_inserter(data),
                       [&](const Value* x) { return wanted[x] && is_wide_float(x); });
  return data;
}

}  // namespace

OverflowWatch watch_for_overflow(const Graph& graph) {
  const Values results = results_to_watch(graph);
  return {results, data_behind(graph, results)};
}

}  // namespace offramp::passes

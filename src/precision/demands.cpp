#include "precision/demands.h"

#include <algorithm>
#include <ranges>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/movement.h"
#include "ops/sampling.h"
#include "ops/sizes.h"
#include "passes/patterns.h"
#include "precision/roles.h"

namespace offramp::precision {
namespace {

using ops::BinaryKind;
using ops::UnaryKind;
using passes::is;

// Beyond this, bfloat16 makes an even number of an odd one.
constexpr double kLargestExactExponent = 256;

/// Why an operand must be exact, or nothing.
std::string_view demand_on(const Node& node, std::size_t operand) {
  const Op& op = node.op;
  const auto* cast = op.as<ops::Cast>();
  if ((cast != nullptr && is_integer(cast->to)) || op.as<ops::ReadSizes>()) {
    return "it feeds a cast to an integer";
  }
  const auto is_unary = [&](UnaryKind kind) { return is<ops::Unary>(node, kind); };
  const auto is_binary = [&](BinaryKind kind) { return is<ops::Binary>(node, kind); };
  if (is_unary(UnaryKind::Sin) || is_unary(UnaryKind::Cos) || is_unary(UnaryKind::Tan)) {
    return "it computes angles";
  }
  if (is_unary(UnaryKind::Floor) || is_unary(UnaryKind::Ceil) || is_unary(UnaryKind::Round) ||
      is_binary(BinaryKind::FloorDiv) || is_binary(BinaryKind::Rem) || is_binary(BinaryKind::Mod)) {
    return "it leads to a rounding or a remainder";
  }
  if (is_binary(BinaryKind::Pow) && operand == 1 && node.input(1)->constant &&
      node.input(1)->dtype() == DType::Float32 &&
      largest_magnitude(node.input(1)->constant->tensor) > kLargestExactExponent) {
    return "its exponent would be rounded";
  }
  if (op.role(operand) == Role::Coordinates || (op.as<ops::Resize>() && operand > 0)) {
    return "it computes coordinates";
  }
  return {};
}

bool is_square_or_exponential(const Node& node) {
  return is<ops::Unary>(node, UnaryKind::Exp) || is<ops::Binary>(node, BinaryKind::Pow) ||
         (is<ops::Binary>(node, BinaryKind::Mul) && node.input(0) == node.input(1));
}

/// The layers that another one comes before. A product that follows none may be arithmetic on
/// positions, as that of times and frequencies is.
std::unordered_set<const Node*> find_inner_layers(const Graph& graph) {
  std::unordered_set<const Node*> after_layer;
  for (const Node& node : graph.nodes()) {
    const auto is_learned = [&](const Value* x) {
      return x->producer && (x->producer->op.facts().is_layer || after_layer.contains(x->producer));
    };
    if (std::ranges::any_of(node.inputs, is_learned)) after_layer.insert(&node);
  }
  std::erase_if(after_layer, [](const Node* node) { return !node->op.facts().is_layer; });
  return after_layer;
}

/// The nodes that lead from a state to a state with no layer between them.
void find_state_updates(const Graph& graph, Reasons& found) {
  ValueSet from_state;
  ValueSet to_state;
  for (const State& state : graph.states()) {
    from_state.insert(graph.inputs()[state.input]);
    to_state.insert(graph.outputs()[state.output].value);
  }
  for (const Node& node : graph.nodes()) {
    const auto is_from_state = [&](const Value* x) { return from_state.contains(x); };
    if (!node.op.facts().is_layer && std::ranges::any_of(node.inputs, is_from_state)) {
      from_state.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const auto is_between = [&](const Value* x) {
      return from_state.contains(x) && to_state.contains(x);
    };
    if (std::ranges::none_of(node.outputs, is_between)) continue;
    found.emplace(&node, "it updates the model's state");
    to_state.insert(node.inputs.begin(), node.inputs.end());
  }
}

/// The nodes that pick a part of a state. A cast before them would read all of it.
void find_state_reads(const Graph& graph, Reasons& found) {
  ValueSet memory;
  for (const State& state : graph.states()) memory.insert(graph.inputs()[state.input]);
  const auto is_memory = [&](const Value* x) { return memory.contains(x); };
  for (const Node& node : graph.nodes()) {
    const Facts facts = node.op.facts();
    const bool shows_it = facts.is_view || (facts.indexing && node.inputs.size() > 2) ||
                          node.op.as<ops::Concat>() != nullptr;
    if (shows_it && std::ranges::any_of(node.inputs, is_memory)) memory.insert(node.output());
  }
  ValueSet picked_from;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.inputs.empty() || !is_memory(node.input(0))) continue;
    const Facts facts = node.op.facts();
    const bool picks = (facts.indexing && facts.moves_data) || node.op.as<ops::Slice>() != nullptr;
    if (!picks && !(facts.is_view && picked_from.contains(node.output()))) continue;
    found.emplace(&node, "it reads a part of the model's state");
    picked_from.insert(node.input(0));
  }
}

/// Likewise for attention that reads only a range of a cache, be that a state or an input.
void find_cache_reads(const Graph& graph, Reasons& found) {
  ValueSet given(graph.inputs().begin(), graph.inputs().end());
  ValueSet caches;
  for (const Node& node : graph.nodes()) {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention != nullptr && attention->has_ranges && caches.contains(node.input(1))) {
      found.emplace(&node, "it reads a part of a cache in float32");
    }
    const Facts facts = node.op.facts();
    const bool writes = facts.indexing && node.inputs.size() > 2;
    if (!(facts.is_view || writes) || !given.contains(node.input(0))) continue;
    given.insert(node.output());
    if (writes || caches.contains(node.input(0))) caches.insert(node.output());
  }
}

}  // namespace

Reasons find_exact_nodes(const Graph& graph) {
  Reasons found;
  const std::unordered_set<const Node*> inner_layers = find_inner_layers(graph);
  std::unordered_map<const Node*, std::string_view> demands;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const std::string_view passed_on = demands.contains(&node) ? demands[&node] : "";
    if (!passed_on.empty()) found.emplace(&node, passed_on);
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Node* source = node.input(index)->producer;
      if (!is_float(node.input(index)->dtype())) continue;
      const std::string_view own = demand_on(node, index);
      if (!own.empty()) found.emplace(&node, own);
      // Else a network whose result becomes bytes would stay in float32 as a whole.
      if (source == nullptr || inner_layers.contains(source)) continue;
      if (!own.empty() || !passed_on.empty())
        demands.emplace(source, own.empty() ? passed_on : own);
    }
  }
  for (const Node& node : graph.nodes()) {
    const bool sums =
        is<ops::Reduce>(node, ops::ReduceKind::Sum) || is<ops::Reduce>(node, ops::ReduceKind::Mean);
    const Node* terms = sums ? node.input(0)->producer : nullptr;
    if (terms == nullptr || !is_square_or_exponential(*terms)) continue;
    for (const Node* part : {terms, &node}) found.emplace(part, kStatistics);
  }
  find_state_updates(graph, found);
  find_state_reads(graph, found);
  find_cache_reads(graph, found);
  return found;
}

ValueSet find_masks(const Graph& graph) {
  ValueSet masks;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const bool passes_on = (node.op.facts().moves_data || is<ops::Binary>(node, BinaryKind::Add)) &&
                           masks.contains(node.output());
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (passes_on || node.op.as<ops::Softmax>() || node.op.role(index) == Role::Mask) {
        masks.insert(node.input(index));
      }
    }
  }
  return masks;
}

}  // namespace offramp::precision

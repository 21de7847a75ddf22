#include "backends/cuda/fuse/preludes.h"

#include <algorithm>
#include <unordered_map>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "backends/cuda/lower/routing.h"
#include "ir/kinds.h"
#include "ir/tables.h"
#include "ops/movement.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

/// How often the groups and the graph's outputs read each value's memory.
ValueTable<std::size_t> count_reads(const std::vector<Group>& groups, const Graph& graph) {
  ValueTable<std::size_t> reads(graph);
  for (const Output& output : graph.outputs()) ++reads[home_of(output.value)];
  for (const Group& group : groups) {
    for (const Node* node : group.nodes) {
      if (node->op.as<ops::Reshape>()) continue;
      for (const Value* input : node->inputs) ++reads[home_of(input)];
    }
  }
  return reads;
}

/// Whether it reduces each of the few rows that the product may have, and stores only such rows.
bool is_norm_for(const Group& norm, const Node& product, const Graph& graph, const Target& target) {
  if (norm.reductions.empty() || norm.is_setup) return false;
  const Shape& shape = norm.stored[0]->shape();
  Shape statistics = shape;
  statistics.back() = 1;
  const Node& reduction = *norm.reductions[0];
  return is_streamable(product.input(0), product.input(1), target) &&
         reduction.input(0)->shape() == shape && reduction.output()->shape() == statistics &&
         shape.back() == product.input(0)->shape().back() &&
         graph.symbols().bounds(offramp::product(statistics)).min <= kMostKeptRows;
}

/// Whether the first group may run with the last instead. What it reads may be gone after a write
/// in place, and what else it stores, such as a residual, may be wanted sooner.
bool can_wait(std::span<const Group> groups) {
  const std::span others = std::span(groups[0].stored).subspan(1);
  const auto is_in_the_way = [&](const Node* node) {
    return node->op.as<ops::Overwrite>() || std::ranges::any_of(node->inputs, [&](const Value* x) {
             return std::ranges::count(others, home_of(x)) > 0;
           });
  };
  return std::ranges::none_of(groups.subspan(1), [&](const Group& group) {
    return std::ranges::any_of(group.nodes, is_in_the_way);
  });
}

Group joined(Group prelude, Group rest) {
  Group whole = {.stored = rest.stored, .anchor = rest.anchor};
  whole.stored.insert(whole.stored.end(), prelude.stored.begin() + 1, prelude.stored.end());
  std::ranges::set_union(prelude.nodes, rest.nodes, std::back_inserter(whole.nodes), {},
                         &Node::number, &Node::number);
  whole.parts.push_back(std::move(prelude));
  whole.parts.push_back(std::move(rest));
  return whole;
}

}  // namespace

std::vector<Group> join_preludes(std::vector<Group> groups, const Graph& graph,
                                 const Target& target) {
  const ValueTable<std::size_t> reads = count_reads(groups, graph);
  std::unordered_map<const Value*, Group*> makers;
  for (Group& group : groups) {
    const Node* anchor = group.anchor;
    const auto sole_maker = [&](std::size_t operand) {
      const Value* value = home_of(anchor->input(operand));
      return reads[value] == 1 && makers.contains(value) ? makers[value] : nullptr;
    };
    if (anchor != nullptr && !group.is_setup && is_one_of<Product, RoutedProduct>(*anchor) &&
        produced_by<Unpack>(home_of(anchor->input(1)))) {
      if (Group* unpack = sole_maker(1)) group = joined(std::exchange(*unpack, {}), group);
    }
    if (anchor != nullptr && !group.is_setup && anchor->op.as<Product>()) {
      Group* norm = sole_maker(0);
      if (norm != nullptr && is_norm_for(*norm, *anchor, graph, target) &&
          can_wait({norm, &group + 1})) {
        group = joined(std::exchange(*norm, {}), group);
      }
    }
    if (!group.stored.empty()) makers[group.stored[0]] = &group;
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
  return groups;
}

bool has_prologue(const Group& group) {
  return !group.parts.empty() && !group.parts[0].reductions.empty();
}

}  // namespace offramp::cuda

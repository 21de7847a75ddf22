#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ops/builder.h"

namespace offramp {

/// Decides what becomes of one node. `node` is its copy, whose operands are already in the new
/// graph and which has no results yet; `original` is the node in the old one.
/// Returns values to stand for its results, or nothing to keep it.
using Rule = std::function<std::optional<Values>(Builder&, const Node& node, const Node& original)>;

struct Rewrite {
  /// Called once for the graph and once for each nested one, so a rule can keep notes on it.
  std::function<Rule(const Graph&)> make_rule;

  /// Symbols to replace everywhere.
  std::map<std::string, Size> sizes = {};
};

/// Builds the graph anew, node by node, inferring every type again. Linear in its size.
Graph rewrite(const Graph& graph, const Rewrite& how);

/// For a rule that needs only the node itself.
Graph rewrite(const Graph& graph, const Builder::Shortcut& rule);

/// Leaves nested graphs as they are.
Graph rewrite_outermost(const Graph& graph, const Rule& rule);

/// The graph with its sizes as simple as their ranges now allow. It is shared if that is clear.
Graph restated(const Graph& graph);

/// Looks in nested graphs too.
bool any_node(const Graph& graph, const std::function<bool(const Node&)>& holds);

/// For a rule that studies a graph when it is made, and then knows whether it `has_work()`.
template <class MakeRule>
Graph rewrite_if_needed(const Graph& graph, const MakeRule& make_rule) {
  auto outermost = make_rule(graph);
  const auto has_bodies = [](const Node& node) { return !node.bodies.empty(); };
  if (!outermost.has_work() && !any_node(graph, has_bodies)) return graph.share();
  return rewrite(graph, Rewrite{[&](const Graph& met) -> Rule {
                   return &met == &graph ? std::move(outermost) : make_rule(met);
                 }});
}

/// The rule that changes nothing.
std::optional<Values> keep_node(Builder& builder, const Node& node, const Node& original);

}  // namespace offramp

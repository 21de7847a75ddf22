#pragma once

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::passes {

/// Finds the products of a mixture of experts, however a model spells them out, and makes each a
/// `RoutedLinear`. It expects moves and common subexpressions to have been merged.
Graph route_experts(const Graph& graph, const Options& options);
bool may_pick_experts(const Node& node);

// Its steps.

/// Where rows are sorted by expert for a `GroupedLinear`, and put back after it, leaves them where
/// they are.
Graph remove_sorts_by_expert(const Graph& graph, const Options& options);

/// Finds the products by matrices that are gathered, one for each row.
Graph recognize_gathered_experts(const Graph& graph, const Options& options);

/// Drops the clamps and the masks that guard against integers which cannot occur.
Graph drop_idle_guards(const Graph& graph);

}  // namespace offramp::passes

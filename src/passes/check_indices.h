#pragma once

#include <optional>

#include "ir/graph.h"

namespace offramp::passes {

/// Adds nodes that look for indices out of range, in nested graphs too, and a state in which they
/// leave the number of the first node that had one. So a back end need know nothing of checks.
/// A graph that needs none gets no state.
Graph check_indices(Graph graph);

/// Which of the graph's states that is. It holds one int32.
std::optional<std::size_t> find_verdict(const Graph& graph);

/// Takes what a call left in that state, and fails if that is the number of a node.
void expect_valid_indices(const Graph& graph, std::int32_t verdict);

}  // namespace offramp::passes

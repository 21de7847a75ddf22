#pragma once

#include "precision/policy.h"

// What follows from the use that is made of a value. Each of these walks the graph backwards.

namespace offramp::precision {

inline constexpr std::string_view kStatistics = "it is part of a sum of squares or exponentials";

/// The nodes that compute integers, coordinates or angles, the squares and exponentials that are
/// summed, and the updates of the model's state.
Reasons find_exact_nodes(const Graph& graph);

/// The values that are added to the scores of attention or of a softmax.
ValueSet find_masks(const Graph& graph);

}  // namespace offramp::precision

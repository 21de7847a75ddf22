#pragma once

#include "ir/graph.h"

namespace offramp {

/// The sizes that a graph is tuned for. Empty too if none were found that the model allows.
Bindings typical_sizes(const Graph& graph);

/// A second draw has other indices, and floats from 0 to 1 for a model that takes no negative ones.
enum class Draw { Usual, Other };

/// Made-up inputs, the same each time. Floats are normally distributed, but masks are ones. Indices
/// are in range, and spread as the words of a text are. Other integers are 1, which suits masks,
/// lengths and divisors. A tensor of `example` that fits and is no mere filler is taken as it is,
/// unless it is looked up in a table.
NamedTensors seeded_inputs(const Graph& graph, const Bindings& sizes,
                           const NamedTensors& example = {}, Draw draw = Draw::Usual);

/// Whether it can be given made-up inputs: no loop might not end, and no user's code would run.
bool is_safe_to_try(const Graph& graph);
bool is_safe_to_try(const Node& node);

}  // namespace offramp

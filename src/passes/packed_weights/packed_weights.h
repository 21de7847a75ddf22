#pragma once

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::passes {

/// Whether the node reads codes.
bool may_decode(const Node& node);

/// Finds the weights of products and of tables that a model decodes from codes of 8 bits or fewer,
/// in whatever arithmetic and order of axes, before folding would expand them. It restates them as
/// `ops::PackedWeights`.
Graph keep_weights_packed(const Graph& graph, const Options& options);

}  // namespace offramp::passes

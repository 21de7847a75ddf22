#pragma once

#include "precision/recipes.h"

namespace offramp::precision {

/// Makes the chosen layers read dequantized operands. The graph is the one that the recipes were
/// made for, or that narrowed.
Graph quantize(const Recipes& recipes, const Graph& graph, const LayerKeys& chosen);

}  // namespace offramp::precision

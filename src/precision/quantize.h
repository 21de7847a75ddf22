#pragma once

#include <set>

#include "precision/recipes.h"

namespace offramp::precision {

using LayerKeys = std::set<std::string>;

/// Makes the chosen layers read dequantized operands. The graph is the one that the recipes were
/// made for, or that narrowed.
Graph quantize(const Graph& graph, const Recipes& recipes, const LayerKeys& chosen);

}  // namespace offramp::precision

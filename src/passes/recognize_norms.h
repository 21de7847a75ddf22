#pragma once

#include "ir/graph.h"

namespace offramp::passes {

/// Finds the layer and RMS norms that a model spells out, as exports to older opsets do. As one
/// operator they take their statistics in float32, where the squares of float16 cannot overflow.
/// It expects common subexpressions to have been merged.
Graph recognize_norms(const Graph& graph);

}  // namespace offramp::passes

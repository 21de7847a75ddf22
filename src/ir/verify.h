#pragma once

#include "ir/graph.h"

namespace offramp {

/// Fails unless every value and symbol is defined before it is used, every result has the type
/// that its operator gives, and names, states and layouts are consistent.
void verify(const Graph& graph);

}  // namespace offramp

#pragma once

#include "ir/graph.h"

namespace offramp {

/// A composite's decomposition as a graph of its own. Its inputs are the operands that are not
/// constants.
Graph parts_of(const Node& composite, const Symbols& symbols);

}  // namespace offramp

#pragma once

#include "ir/graph.h"

namespace offramp {

/// An estimate of a node's arithmetic. A multiply-add counts as two, moving data as nothing, and
/// the rest as one for each element. `sizes` must bind every symbol of its graph.
double count_flops(const Node& node, const Bindings& sizes);

}  // namespace offramp

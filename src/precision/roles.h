#pragma once

#include "ir/graph.h"

// What a lower precision needs to know about each operator.

namespace offramp::precision {

/// Whether an operand changes its type with the node. Others are parameters that stay in float32.
bool narrows_operand(const Node& node, std::size_t operand);

/// Whether it is a minimum or a maximum.
bool is_clamp(const Node& node);

/// Whether the graph shows that, as it does after a ReLU and a pool.
bool is_never_negative(const Value* x);

/// The largest finite magnitude in a float32 tensor on the host.
double largest_magnitude(const Tensor& tensor);

}  // namespace offramp::precision

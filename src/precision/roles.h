#pragma once

#include "ir/graph.h"

// What a lower precision needs to know about each operator.

namespace offramp::precision {

/// Whether an operator computes well in 16 bits, on values that fit.
bool can_narrow(const Op& op);

/// Whether an operand changes its type with the node. Others are parameters that stay in float32.
bool narrows_operand(const Node& node, std::size_t operand);

/// Whether each element of its result is an element of an operand.
bool only_moves(const Op& op);

/// A product, a convolution, attention, a softmax or a norm. Its result is an activation, whose
/// range and purpose say nothing about those of its operands.
bool is_layer(const Op& op);

bool is_attention_mask(const Node& node, std::size_t operand);

/// Whether it is a minimum or a maximum.
bool is_clamp(const Node& node);

/// Whether the graph shows that, as it does after a ReLU and a pool.
bool is_never_negative(const Value* x);

/// The largest finite magnitude in a float32 tensor on the host.
double largest_magnitude(const Tensor& tensor);

}  // namespace offramp::precision

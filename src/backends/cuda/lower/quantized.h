#pragma once

#include "backends/backend.h"
#include "backends/cuda/arch.h"
#include "ops/builder.h"

namespace offramp::cuda {

/// Whether a product or a convolution is computed from the codes of its quantized operands.
Support check_quantized(const Node& layer, const Target& target);

/// Gives the value of the graph being built that stands for one of the old.
using Copies = std::function<const Value*(const Value*)>;

/// Restates such a layer, or a Quantize or Dequantize of 16-bit activations, with `Scale`.
/// A product of codes then has a result of 32 bits. Null for any other node.
const Value* expand_quantized(Builder& b, const Node& original, const Copies& copy_of,
                              const Target& target);

}  // namespace offramp::cuda

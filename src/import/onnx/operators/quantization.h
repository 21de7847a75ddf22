#pragma once

#include "import/onnx/site.h"

// What ONNX Runtime's quantized layers share with ONNX's own operators.

namespace offramp::onnx {

/// As DequantizeLinear. A vector of scales lies along `axis`, and the zero point may be null.
const Value* dequantized(Builder& b, const Value* codes, const Value* scale, const Value* zero,
                         std::int64_t axis = 0);

/// The results of DynamicQuantizeLinear.
Values dynamically_quantized(Builder& b, const Value* x);

/// Applies `layer` to an image whose channels come last, as they do in its result.
const Value* with_channels_first(Builder& b, const Value* x,
                                 const std::function<const Value*(const Value*)>& layer);

}  // namespace offramp::onnx

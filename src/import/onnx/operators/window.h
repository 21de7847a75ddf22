#pragma once

#include "import/onnx/site.h"
#include "ops/window.h"

namespace offramp::onnx {

/// Reads the attributes that Conv shares with its relatives: auto_pad, dilations, group,
/// kernel_shape, pads and strides. Only the shapes of `x` and `weights` count.
ops::Convolution read_convolution(Builder& b, Site& node, const Value* x, const Value* weights);

}  // namespace offramp::onnx

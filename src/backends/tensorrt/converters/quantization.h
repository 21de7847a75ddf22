#pragma once

#include "backends/backend.h"

namespace offramp::tensorrt {

/// Declines the quantization that TensorRT for RTX alone would accept and then fail to build.
Support check_for_rtx(const Node& node);

/// Declines float4 where the GPU lacks it, or an ordinary TensorRT of that version, if one is
/// given.
Support check_float4(const Node& node, int capability, std::string_view version);

}  // namespace offramp::tensorrt

#pragma once

#include "backends/backend.h"
#include "backends/tensorrt/net.h"

namespace offramp::tensorrt {

/// Declines the quantization that TensorRT for RTX alone would accept and then fail to build.
Support check_for_rtx(const Node& node);

/// TensorRT for RTX holds the sums of codes in the result's type before it scales them, where
/// float16 overflows. For such a product, this dequantizes both operands again, to float32.
std::optional<NetTensors> widened_operands(const Node& product, Net& net);

}  // namespace offramp::tensorrt

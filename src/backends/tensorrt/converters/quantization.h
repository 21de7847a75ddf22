#pragma once

#include "backends/backend.h"

namespace offramp::tensorrt {

/// Declines the quantization that TensorRT for RTX alone would accept and then fail to build.
Support check_for_rtx(const Node& node);

}  // namespace offramp::tensorrt

#pragma once

#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

/// Throws Unavailable if TensorRT for RTX computes float32 products in TF32 in this process, as it
/// does for good once another library has run an engine. Where that may have happened, a small
/// product is run to find out. The GPU must be current.
void expect_no_tf32(const Settings& settings);

}  // namespace offramp::tensorrt

#pragma once

#include "backends/tensorrt/helpers.h"

// The floats of 8 bits that TensorRT lacks. An engine takes and gives their codes as uint8, and
// casts them exactly by tables.

namespace offramp::tensorrt {

bool is_coded_float(DType dtype);

/// float32, from codes that are held as int32.
NetTensor decoded(Net& net, const NetTensor& codes, DType dtype);

/// The inverse, which rounds to nearest. `dtype` must have a sign.
NetTensor encoded(Net& net, const NetTensor& x, DType dtype);

}  // namespace offramp::tensorrt

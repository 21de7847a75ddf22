#pragma once

#include "offramp/tensor.h"
#include "provider/ort.h"

namespace offramp::provider {

/// Fails if Offramp lacks it.
DType to_dtype(ONNXTensorElementDataType type);

/// The memory stays ONNX Runtime's.
Tensor view_of(const OrtValue* value);

}  // namespace offramp::provider

#pragma once

#include "provider/ort.h"

namespace offramp::provider {

/// Copies to, from and between NVIDIA's GPUs for ONNX Runtime, which releases it.
OrtDataTransferImpl* new_transfer();

}  // namespace offramp::provider

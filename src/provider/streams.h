#pragma once

#include <optional>

#include "device/gpu.h"
#include "provider/ort.h"

namespace offramp::provider {

/// A stream for ONNX Runtime, which releases it. It is a new one, or stands for the user's `given`.
OrtSyncStreamImpl* new_stream(Gpu& gpu, std::optional<Stream> given = std::nullopt);

}  // namespace offramp::provider

#pragma once

#include "backends/cuda/libraries/libraries.h"

/// The entry point of libofframp_cuda_libraries.so, which only a build with NVIDIA's headers has.
/// The caller owns the result.
extern "C" [[gnu::visibility("default")]] offramp::cuda::Libraries* offramp_create_cuda_libraries();

#pragma once

#include <string>

#include "device/launcher.h"

namespace offramp::cuda {

/// Such as "NVRTC 13.0". Throws Unavailable.
std::string describe_nvrtc();

/// The major version of NVRTC. A driver for an earlier CUDA cannot load what it compiles.
int nvrtc_major_version();

/// Machine code for that GPU. Throws BuildError or Unavailable.
Bytes compile_source(const KernelImage& image, int capability);

}  // namespace offramp::cuda

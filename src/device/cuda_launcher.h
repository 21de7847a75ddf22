#pragma once

#include "device/launcher.h"

namespace offramp {

/// Launches through NVIDIA's driver, which must be that of CUDA 12 or later.
std::unique_ptr<Launcher> create_cuda_launcher(Gpu& gpu);

}  // namespace offramp

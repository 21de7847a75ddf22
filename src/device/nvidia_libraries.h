#pragma once

#include <string>

#include "support/library.h"

namespace offramp {

/// Loads "nvrtc", "cublasLt" or "cudnn", in the newest version that the driver can run. Fails with
/// what was tried.
Library load_nvidia_library(const std::string& name);

}  // namespace offramp

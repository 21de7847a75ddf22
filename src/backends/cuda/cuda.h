#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"

namespace offramp::cuda {

inline constexpr std::string_view kName = "cuda";

struct Settings {
  int capability = 0;
  bool timing = true;  ///< Whether to choose among kernels by timing them, or else by estimate.
  int device = 0;
  bool tf32 = false;
};

/// Placing nodes needs nothing installed. Compiling needs NVRTC.
std::shared_ptr<const Backend> backend(const Settings& settings);

/// A line for NVRTC and for each library. Throws Unavailable if there is no NVRTC.
std::vector<std::string> describe_installation();

}  // namespace offramp::cuda

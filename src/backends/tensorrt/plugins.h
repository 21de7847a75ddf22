#pragma once

#include <string>
#include <vector>

#include "backends/tensorrt/driver.h"

namespace offramp::tensorrt {

/// Puts the libraries' plugins in TensorRT's global registry, once a process. Throws OptionError.
void load_plugins(Driver& driver, const std::vector<std::string>& paths);

}  // namespace offramp::tensorrt

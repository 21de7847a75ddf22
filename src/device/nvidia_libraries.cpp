#include "device/nvidia_libraries.h"

#include "support/error.h"

namespace offramp {

Library load_nvidia_library(const std::string& name) {
  return Library(fmt::format("lib{}.so.{}", name, name == "cudnn" ? 9 : 13));
}

}  // namespace offramp

#pragma once

#include <string>

#include "device/launcher.h"
#include "interface.h"

namespace offramp::emulator {

struct LoadedKernel {
  std::string name;
  std::string source_file;
  Module module;
};

/// Compiles the kernel's source for the host, unless that has been done before, and loads it.
LoadedKernel load_kernel(const KernelImage& image);

}  // namespace offramp::emulator

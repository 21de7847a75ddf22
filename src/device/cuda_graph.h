#pragma once

#include "device/launcher.h"

namespace offramp {

/// What the launcher for NVIDIA's driver knows a kernel by.
struct CudaKernel {
  void* function = nullptr;
  unsigned shared_bytes = 0;
};

std::unique_ptr<KernelGraph> create_cuda_graph(Gpu& gpu);

/// While the result lives, this thread may allocate and wait without spoiling a capture.
std::shared_ptr<void> relax_captures();

/// As `Launcher` describes them.
std::uint64_t create_cuda_condition(Stream stream);
void capture_cuda_conditional(Stream stream, std::uint64_t condition, bool repeats,
                              const std::function<void(Stream)>& body);

}  // namespace offramp

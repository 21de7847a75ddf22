#pragma once

#include "backends/cuda/run/weights.h"

// A schedule as the blobs of a program's file. The first is JSON, which names the others.

namespace offramp::cuda {

struct SavedSchedule {
  std::shared_ptr<Schedule> schedule;
  Target target;
  int cuda = 0;             ///< The major version of the NVRTC that compiled its kernels.
  std::string fingerprint;  ///< Of the region that it was made from.
};

/// Its kernels must be compiled.
std::vector<Bytes> write_schedule(const SavedSchedule& saved);

/// Throws an Error that says why the blobs are of no use on that GPU, or with that CUDA driver,
/// which is 0 if it is not known.
SavedSchedule read_schedule(std::span<const Bytes> blobs, const Weights& weights, int capability,
                            int driver);

}  // namespace offramp::cuda

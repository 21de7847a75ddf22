#pragma once

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

class LoadedSchedule;

/// On the GPU, by their places. Those that no step reads are null.
using Constants = std::vector<std::shared_ptr<const Tensor>>;

/// Uploads a schedule's constants and runs its setup. What another schedule has made in the same
/// way from the same tensors of the host's is shared with it.
Constants make_constants(const LoadedSchedule& loaded);

}  // namespace offramp::cuda

#pragma once

#include "backends/cuda/schedule/schedule.h"

namespace offramp::cuda {

/// What to save besides the `kept` kernels, so that each step has code for any sizes. A winner may
/// apply only near the sizes that it was timed at, as a product that is split along its depth does.
Kernels spare_kernels(const Schedule& schedule, const Kernels& kept);

}  // namespace offramp::cuda

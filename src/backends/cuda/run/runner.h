#pragma once

#include "backends/backend.h"
#include "backends/cuda/run/loaded_schedule.h"

namespace offramp::cuda {

std::unique_ptr<Runner> create_runner(const LoadedSchedule& loaded);

}  // namespace offramp::cuda

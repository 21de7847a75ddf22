#pragma once

#include "backends/cuda/run/loaded_schedule.h"

namespace offramp::cuda {

/// The counters of a `Launch`, for one caller at a time. Null if none takes any.
std::shared_ptr<void> create_counters(const LoadedSchedule& loaded);

}  // namespace offramp::cuda

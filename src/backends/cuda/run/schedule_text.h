#pragma once

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// For people: its tasks with their variants and launches, and then its steps.
std::string to_text(const Schedule& schedule);

}  // namespace offramp::cuda

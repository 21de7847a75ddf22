#pragma once

#include <span>

#include "backends/cuda/fuse/fusion.h"

namespace offramp::cuda {

/// Sets `starts_early`. Most kernels let the next one start at once, so any number of them may
/// still run. Attention with ranges first waits for all before it, which the next layer can count
/// on.
void find_early_starts(std::span<Group> groups);

}  // namespace offramp::cuda

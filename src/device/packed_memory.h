#pragma once

#include <span>
#include <vector>

#include "device/gpu.h"

namespace offramp {

/// Memory of each of these sizes. Those of a middling size share allocations, since the driver
/// rounds each up to 2 MiB. One is released with the last part of it.
std::vector<std::shared_ptr<void>> allocate_packed(Gpu& gpu, std::span<const std::size_t> sizes);

}  // namespace offramp

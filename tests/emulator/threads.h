#pragma once

#include "device/launcher.h"
#include "interface.h"

namespace offramp::emulator {

/// Runs every thread of the grid, and throws if one misbehaves. One call runs at a time.
void run_grid(const Module& module, const Grid& grid, void* const* arguments);

}  // namespace offramp::emulator

#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// All the ways in which a group that has no routine could be done. They refer to both arguments.
Offers offers_for(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// The symbols that a group's kernels may depend on.
std::set<std::string> symbols_of(const Group& group);

/// Names all that a generator can see of a group, so that groups with equal signatures can share
/// their kernels. It says nothing of where their operands lie, or of what any but scalars hold.
std::string signature_of(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

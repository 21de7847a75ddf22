#pragma once

#include "backends/cuda/fuse/fusion.h"

// Attention over few rows leaves the memory idle, and only the product after it has room to start
// meanwhile. So that one also brings the first weights of the product after itself into the L2
// cache.

namespace offramp::cuda {

/// Adds those weights to what such products read. Takes groups whose operands are listed.
void list_next_weights(Fusion& fusion, const Symbols& symbols);

/// The operand that it added. Null if there is none.
const Value* next_weights_of(const Group& group);

}  // namespace offramp::cuda

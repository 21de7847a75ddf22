#pragma once

#include "backends/cuda/codegen/emitter.h"

// Our own attention on `mma.sync`, for a group whose anchor is a `FusedAttention`.

namespace offramp::cuda {

Offers mma_attention_offers(const Group& group, const Workshop& workshop);

/// Follows a library that has skipped the later keys unchecked, and redoes the heads where that
/// shows.
Commands amend_attention(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

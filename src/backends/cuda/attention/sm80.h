#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/kernels/attention_layout.h"

// Our own attention on `mma.sync`, for a group whose anchor is a `FusedAttention`.

namespace offramp::cuda {

Blocking mma_blocking(const Node& anchor, int warps, int stages, int parts);

/// What must come before "attention_mma.cuh".
std::string mma_definitions(const Node& anchor, const Blocking& blocking);

Offers mma_attention_offers(const Group& group, const Workshop& workshop);

/// Follows a library that has skipped the later keys unchecked, and redoes the heads where that
/// shows.
Commands amend_attention(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/lower/operators.h"

// Attention of a few queries a sequence, whose live keys are shared out among blocks.

namespace offramp::cuda {

/// Whether there are sizes at which that is all there is to do.
bool may_decode(const FusedAttention& op, const Symbols& symbols);

/// If the group has parts, one kernel does them all.
Offer decoding_offer(const Group& group, const Workshop& workshop);

/// For the short sequences among pages, beside a kernel that takes the others.
Offer short_sequences_offer(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

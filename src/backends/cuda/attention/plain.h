#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// For a group whose anchor is a `FusedAttention` that tensor cores cannot take.
Offer plain_attention_offer(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// Our own attention on `wgmma`, for a group whose anchor is a `FusedAttention`. It skips the keys
/// beyond the window whatever they hold. None if the target or the operands do not allow it.
Offers wgmma_attention_offers(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

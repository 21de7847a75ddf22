#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// Our own kernel for a group whose anchor is a product, with all the rest as its epilogue. None if
/// the target or the operands do not allow it.
Offers wgmma_offers(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

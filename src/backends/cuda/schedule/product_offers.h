#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// For a group whose anchor is a product: the kernels that do all of it, and those that follow a
/// kernel for its first part.
Offers product_offers(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

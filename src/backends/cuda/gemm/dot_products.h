#pragma once

#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// A generated kernel for a `Product` of few rows, with no matrix unit: the threads of a block
/// share the depth of a few results. It suits any type of float, and any way to come by the
/// weights.
Offer dot_products_offer(const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

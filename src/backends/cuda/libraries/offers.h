#pragma once

#include "backends/cuda/codegen/emitter.h"

// The ways to run a group's anchor on cuBLASLt or cuDNN.

namespace offramp::cuda {

/// The library takes as much of the epilogue as it can, and a kernel of ours does the rest.
Offers library_product_offers(const Group& group, const Workshop& workshop);

Offers library_attention_offers(const Group& group, const Workshop& workshop);

/// How many multiplications each result of a product's node takes.
Size depth_of(const Node& node);

}  // namespace offramp::cuda

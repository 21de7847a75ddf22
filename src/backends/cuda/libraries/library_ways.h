#pragma once

#include "backends/cuda/codegen/emitter.h"

// The ways to run a group's anchor on cuBLASLt or cuDNN.

namespace offramp::cuda {

/// The library takes as much of the epilogue as it can, and a kernel of ours does the rest.
std::vector<Way> library_product_ways(const Group& group, const Workshop& workshop);

std::vector<Way> library_attention_ways(const Group& group, const Workshop& workshop);

/// How many multiplications a product's node takes.
Size multiplications(const Node& node);

}  // namespace offramp::cuda

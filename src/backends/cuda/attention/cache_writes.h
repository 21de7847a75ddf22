#pragma once

#include "backends/cuda/codegen/emitter.h"

// A step of a decoder turns its queries and keys, perhaps after a norm of each head, and writes the
// keys and values to a cache. Those kernels and attention become the parts of one group, which the
// decoding kernel does alone.

namespace offramp::cuda {

std::vector<Group> merge_cache_writes(std::vector<Group> groups, const Graph& graph);

/// The `Overwrite`s among the parts of a group.
std::vector<const Node*> cache_writes(const Group& group);

/// `offers` are for the last part. This puts a kernel for each of the others before them.
Offers after_other_parts(Offers offers, const Group& group, const Workshop& workshop);

}  // namespace offramp::cuda

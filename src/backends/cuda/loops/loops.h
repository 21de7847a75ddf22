#pragma once

#include "backends/cuda/codegen/emitter.h"

// The ways to run a group as a kernel that is generated whole.

namespace offramp::cuda {

/// Each thread computes a few results by itself. For a group with no reductions.
std::vector<Way> pointwise_ways(const Group& group, const Workshop& workshop);

/// Finishes a group once a library has left `done` in the memory of `holder`.
Method finish_from(const Group& group, const Workshop& workshop, const Value* done,
                   const Value* holder);

/// Several threads share each row of the group's reductions.
std::vector<Way> reduction_ways(const Group& group, const Workshop& workshop);

/// For a group whose anchor `is_overwrite`.
std::vector<Way> overwrite_ways(const Group& group, const Workshop& workshop);

/// How many elements of the group's narrowest large tensor fill an access, but at most 8.
std::int64_t widest_chunk(const Group& group);

/// The body of a kernel that may start early, around what `out` has written.
std::string awaiting_body(Emitter& out);

Method one_launch(const Generated& generated, const Size& blocks, unsigned threads);

}  // namespace offramp::cuda

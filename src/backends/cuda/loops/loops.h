#pragma once

#include "backends/cuda/codegen/emitter.h"

// The ways to run a group as a kernel that is generated whole.

namespace offramp::cuda {

/// Each thread computes a few results by itself. For a group with no reductions.
Offers pointwise_offers(const Group& group, const Workshop& workshop);

/// Finishes a group once a library has left `done` in the memory of `holder`.
Commands finish_from(const Group& group, const Workshop& workshop, const Value* done,
                     const Value* holder);

/// Several threads share each row of the group's reductions.
Offers reduction_offers(const Group& group, const Workshop& workshop);

/// Of those, the one for the usual sizes, or for a modest batch where those are 1 or unknown.
Offer likeliest_reduction_offer(const Group& group, const Workshop& workshop);

/// The statements with which one block does all of such a group, of at most so many `rows`, inside
/// another kernel. In place of storing a chunk of its first result, they call
/// `keep(address, numbers...)`. The first block stores any others.
std::string rows_as_prologue(Emitter& out, const Group& group, std::int64_t threads,
                             std::int64_t rows, const std::string& keep);

/// For a group whose anchor `is_slice_scatter`.
Offers slice_scatter_offers(const Group& group, const Workshop& workshop);

/// For one whose anchor is an `Overwrite`.
Offers overwrite_offers(const Group& group, const Workshop& workshop);

/// For one whose anchor is a `TopOfRow` or a `SortedPairs`.
Offers routing_offers(const Group& group, const Workshop& workshop);

/// The number of this thread in a grid whose blocks have so many.
Expr thread_in_grid(unsigned threads);

/// Opens a scope for the first `count` threads of the grid, and gives the thread's number.
Index open_own_turn(Code& code, const Size& count, unsigned threads);

/// Stores one chunk of `source` as one of `destination`. Places are counted in chunks.
void move_chunk(Emitter& out, std::int64_t chunk, const Value* source, const Index& from,
                const Value* destination, const Index& to);

/// How many elements of the group's narrowest large tensor fill an access, but at most 8.
std::int64_t widest_chunk(const Group& group);

/// The body of a kernel that may start early, around what `out` has written.
std::string awaiting_body(Emitter& out);

Commands one_launch(Launch launch, const Size& blocks);

}  // namespace offramp::cuda

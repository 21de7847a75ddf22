#pragma once

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/lower/operators.h"

// What "attention_scores.cuh" needs to know of a group whose anchor is a `FusedAttention`, whatever
// main loop runs it.

namespace offramp::cuda {

/// The definitions that must come before that file. A loop that `shares_sequences` leaves the short
/// ones among pages to the decoding kernel.
std::string score_definitions(const Node& anchor, bool shares_sequences = true);

/// The most queries that a sequence may have for the decoding kernel. 0 if that takes none.
std::int64_t few_queries(const FusedAttention& op);

/// What `Problem::tiles` gives.
Size query_tiles(const FusedAttention& op, std::int64_t size);

/// A main loop's arguments: the `Problem`, and the functions `masks` and `finish`. That takes
/// `chunk` elements.
Exprs attention_arguments(Emitter& out, std::int64_t chunk = kChunk);

}  // namespace offramp::cuda

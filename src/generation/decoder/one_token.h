#pragma once

#include "ir/graph.h"

// A decoder is exported for one token of one sequence, whose position is `keys - 1`. Its inputs are
// that token, a tensor [keys] that is never read, what an encoder reads if it has one, any lent
// weights, and any states. Its outputs are the logits and the next states. Where the model adds to
// its cache, an opaque node takes the new key or value and gives all `keys` of them.

namespace offramp::generation {

inline constexpr const char* kKeys = "keys";

inline const Value* token_of(const Graph& graph) { return graph.inputs().at(0); }

/// Null if there is no encoder.
const Value* source_of(const Graph& graph);

inline std::span<const Value* const> states_before(const Graph& graph) {
  return std::span(graph.inputs()).last(graph.outputs().size() - 1);
}

/// Whether it is a node that stands for the cache.
bool is_cached(const Node& node);

/// Whether it depends on `keys`.
bool is_growing(const Size& size);

/// Gives the imported graph's sizes their names.
Graph with_named_sizes(const Graph& imported);

/// Undoes spellings of attention to a cache that would keep it from being recognised.
Graph with_plain_attention(const Graph& graph);

/// Keeps the lengths within the tables that positions are looked up in. Returns the most keys, up
/// to `wanted`, for which the graph holds.
std::int64_t bound_lengths(Graph& graph, std::int64_t wanted);

/// Adds to the graph the token's own part of `all`, which has `keys` rows on its last axis but one.
/// Fails unless each row is made from that row of the cache alone, and so can be cached instead.
const Value* newest_row(Graph& graph, const Value* all);

}  // namespace offramp::generation

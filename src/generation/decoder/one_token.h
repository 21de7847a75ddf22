#pragma once

#include "ir/graph.h"

// A decoder is exported for one token of one sequence, whose position is `keys - 1`. Its inputs are
// that token, a tensor [keys] that is never read, and what an encoder reads, if it has one.
// Where the model adds to its cache, an opaque node takes the new key or value and gives all
// `keys`.

namespace offramp::generation {

inline constexpr const char* kKeys = "keys";

enum OneTokenInput : std::size_t { kTokenInput, kKeysInput, kSourceInput };

/// Whether it is a node that stands for the cache.
bool is_cached(const Node& node);

/// Whether it depends on `keys`.
bool is_growing(const Size& size);

/// Gives the imported graph's sizes their names.
Graph with_named_sizes(const Graph& imported);

/// Keeps the lengths within the tables that positions are looked up in. Returns the most keys, up
/// to `wanted`, for which the graph holds.
std::int64_t bound_lengths(Graph& graph, std::int64_t wanted);

/// Adds to the graph the token's own part of `all`, which has `keys` rows on its last axis but one.
/// Fails unless each row is made from that row of the cache alone, and so can be cached instead.
const Value* newest_row(Graph& graph, const Value* all);

}  // namespace offramp::generation

// How the main loops on `mma.sync` divide their work and their shared memory.

#pragma once

namespace offramp::cuda {

struct Blocking {
  int depth = 0;
  int warps = 0;  ///< Each has 16 queries.
  int stages = 0;
  int parts = 1;  ///< Warps with the same queries, which share the keys and merge their results.
  int keys = 64;  ///< What a warp takes in one turn.
  int stored_bytes = 2;  ///< Of an element of the keys and values.

  constexpr int threads() const { return 32 * warps * parts; }
  constexpr int queries() const { return 16 * warps; }
  constexpr int stage_keys() const { return keys * parts; }
  constexpr int slices() const { return (depth + 15) / 16; }

  // Shared memory holds the queries and then the stages. A stage is keys and then their values.

  /// The excess spreads rows over the banks.
  constexpr int pitch(int element_bytes) const { return ((slices() * element_bytes + 1) | 1) * 16; }
  constexpr int query_bytes() const { return queries() * pitch(2); }
  constexpr int key_bytes() const { return stage_keys() * pitch(stored_bytes); }
  constexpr int stage_bytes() const { return 2 * key_bytes(); }
  constexpr int shared_bytes(int used_stages) const {
    return query_bytes() + used_stages * stage_bytes();
  }
};

/// The floats of one query's result over some of its keys, as "attention_partials.cuh" lays them.
constexpr int partial_floats(int depth) { return (depth + 3) / 4 * 4 + 4; }

/// How many neighbouring elements of the result a thread of "attention_decode.cuh" merges.
constexpr int merged_features(int depth) { return depth > 64 ? 4 : 2; }

/// How many rows of a cache "attention_decode.cuh" can write.
constexpr int kMostWrittenRows = 512;

}  // namespace offramp::cuda

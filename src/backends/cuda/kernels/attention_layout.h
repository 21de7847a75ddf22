// How "attention_sm80.cuh" divides its work and its shared memory.

#pragma once

namespace offramp::cuda {

struct Blocking {
  static constexpr int kKeys = 64;  ///< What a warp takes in one turn.

  int depth = 0;
  int warps = 0;  ///< Each has 16 queries.
  int stages = 0;
  int parts = 1;  ///< Warps with the same queries, which share the keys and merge their results.

  constexpr int threads() const { return 32 * warps * parts; }
  constexpr int queries() const { return 16 * warps; }
  constexpr int stage_keys() const { return kKeys * parts; }
  constexpr int slices() const { return (depth + 15) / 16; }

  // Shared memory holds the queries and then the stages. A stage is keys and then their values.

  /// The excess spreads rows over the banks.
  constexpr int row_bytes() const { return slices() * 32 + 16; }
  constexpr int query_bytes() const { return queries() * row_bytes(); }
  constexpr int key_bytes() const { return stage_keys() * row_bytes(); }
  constexpr int stage_bytes() const { return 2 * key_bytes(); }
  constexpr int shared_bytes(int used_stages) const {
    return query_bytes() + used_stages * stage_bytes();
  }
};

}  // namespace offramp::cuda

// How "attention_sm90.cuh" divides its work and its shared memory.

#pragma once

#include "sm90_layout.h"

namespace offramp::cuda {

struct Staging {
  int depth = 0;
  int groups = 2;  ///< Of four warps, each with 64 rows.
  int keys = 128;  ///< Of a block.
  int stages = 2;  ///< Of keys, and as many of values.
  int query_stages = 1;
  int packed = 1;  ///< Heads with the same keys, whose queries alternate in a tile's rows.

  constexpr int threads() const { return 128 * (groups + 1); }
  constexpr int rows() const { return 64 * groups; }
  constexpr int queries() const { return rows() / packed; }

  // Shared memory holds the stages of queries, of keys and of values, and then the barriers and the
  // tiles' descriptions. A stage is a panel for each 64 of the depth.

  static constexpr int kControlBytes = 512;

  constexpr int panels() const { return (depth + 63) / 64; }
  constexpr int query_bytes() const { return panels() * rows() * Sm90::kRowBytes; }
  constexpr int key_bytes() const { return panels() * keys * Sm90::kRowBytes; }
  constexpr int shared_bytes() const {
    return Sm90::kAlignment + query_stages * query_bytes() + 2 * stages * key_bytes() +
           kControlBytes;
  }
};

}  // namespace offramp::cuda

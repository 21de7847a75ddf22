// How "product_sm90.cuh" divides its work and its shared memory.

#pragma once

#include "sm90_layout.h"

namespace offramp::cuda {

/// How the right operand reaches shared memory.
enum class RightLayout {
  Shuffled,   ///< Weights [columns, depth], each 32 columns in the order that suits the epilogue.
  ByColumns,  ///< [matrices, columns, depth]
  ByDepth,    ///< [matrices, depth, columns]
};

struct Tiling {
  int rows = 64;  ///< With `columns`, what one group of four warps computes at a time.
  int columns = 64;
  int groups = 1;  ///< 1 to 3.

  /// Whether two groups work on tiles of their own, so that one multiplies while the other
  /// finishes, rather than on the halves of one tile.
  bool take_turns = false;

  int residents = 1;    ///< Blocks that fit a multiprocessor.
  int split = 1;        ///< Blocks of a cluster that share a tile's depth.
  bool paired = false;  ///< Whether two blocks of a cluster share their loads of weights.
  bool halves = false;  ///< Whether the tiles of a last wave may be cut in two.
  int outboxes = 0;     ///< Of a warp, if the copy engine stores the result.

  constexpr int groups_of_a_tile() const { return take_turns ? 1 : groups; }
  constexpr int tile_rows() const { return rows * groups_of_a_tile(); }
  constexpr int pair() const { return paired ? 2 : 1; }
  constexpr int cluster() const { return split * pair(); }

  /// In how many pieces a stage's weights are fetched.
  constexpr int boxes() const { return paired || halves ? 2 : 1; }

  /// Of one thread.
  constexpr int sums() const { return rows / 64 * columns / 2; }

  /// Whether the loading warp gives its registers to the others, which takes a whole group.
  constexpr bool moves_registers() const { return groups > 1 && sums() >= 96; }
  constexpr int threads() const { return groups * 128 + (moves_registers() ? 128 : 32); }

  // Shared memory holds the stages, the outboxes or the sums that a split exchanges, and the
  // barriers, in that order. A stage is the left operand's rows and then the right one's.

  static constexpr int kBarrierBytes = 256;
  static constexpr int kOutboxBytes = 16 * Sm90::kRowBytes;

  constexpr int left_bytes() const { return tile_rows() * Sm90::kRowBytes; }
  constexpr int stage_bytes() const { return left_bytes() + columns * Sm90::kRowBytes; }

  /// Each block of a split finishes the rows of so many warps.
  constexpr int owned_warps() const { return (4 * groups + split - 1) / split; }
  constexpr int exchange_bytes() const {
    return split > 1 ? split * owned_warps() * sums() * 128 : 0;
  }

  /// A large tile's sums have no room of their own, and wait until every block's stages are free.
  constexpr bool exchanges_in_stages() const { return split > 1 && groups > 1; }

  constexpr int extra_bytes() const {
    return (exchanges_in_stages() ? 0 : exchange_bytes()) + 4 * groups * outboxes * kOutboxBytes;
  }

  constexpr int shared_bytes(int stages) const {
    return Sm90::kAlignment + stages * stage_bytes() + extra_bytes() + kBarrierBytes;
  }
};

}  // namespace offramp::cuda

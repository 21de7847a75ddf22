// How "product_stream.cuh" divides its work and its shared memory.

#pragma once

namespace offramp::cuda {

struct StreamLayout {
  static constexpr int kStep = 64;  ///< The depth that a warp multiplies at a time.

  int rows = 8;    ///< Of a block's tile: 1, 2, 4 or a multiple of 8.
  int across = 1;  ///< Warps that have columns of their own.
  int deep = 8;    ///< Warps that share those columns' depth.
  int tiles = 1;   ///< How many times 16 columns a warp has.
  int steps = 1;   ///< What a warp takes of a stage.
  int split = 1;   ///< Blocks of a cluster that share the depth.
  bool uses_wgmma = false;
  bool keeps_left = false;  ///< Whether the rows lie whole in shared memory, and not in the stages.
  int stages = 2;

  int depth = 0;
  int bits = 16;  ///< Of a weight.
  int block = 0;  ///< The depth that shares a scale, if there are any. A power of two.
  bool has_zero_points = false;

  constexpr int threads() const { return 32 * across * deep; }
  constexpr int columns() const { return 16 * tiles * across; }
  constexpr int stage_depth() const { return kStep * steps * deep; }

  /// The stages that a block takes to get through its part of the depth.
  constexpr int turns() const { return ((depth - 1) / stage_depth() + split) / split; }

  /// Whether a block may go on to more columns. Otherwise its sums lie where its stages did.
  constexpr bool makes_passes() const { return rows <= 8 && split == 1; }

  // Shared memory holds the rows, the stages of weights, and the sums, in that order. A stage of
  // weights is their codes, their scales and their zero points. The strides are odd multiples of 16
  // bytes, so that neighbouring lines lie in different banks.

  constexpr int left_stage_bytes() const { return rows * stage_depth() * 2; }
  constexpr int left_bytes() const {
    return keeps_left ? rows * depth * 2 : stages * left_stage_bytes();
  }

  constexpr int line_bytes() const { return stage_depth() * bits / 8; }
  constexpr int line_stride() const { return line_bytes() + 16; }
  constexpr int blocks() const { return block > 0 ? (stage_depth() - 1) / block + 1 : 0; }
  constexpr int scales_offset() const { return columns() * line_stride(); }
  constexpr int zero_points_offset() const { return scales_offset() + columns() * blocks() * 2; }
  constexpr int stage_bytes() const {
    return zero_points_offset() + (has_zero_points ? columns() * blocks() : 0);
  }

  constexpr int ring_end() const { return left_bytes() + stages * stage_bytes(); }
  constexpr int sums_stride() const { return columns() + 4; }
  constexpr int sums_offset() const { return makes_passes() ? ring_end() : 0; }

  constexpr int shared_bytes() const {
    const int sums_end = sums_offset() + deep * rows * sums_stride() * 4;
    return sums_end > ring_end() ? sums_end : ring_end();
  }
};

}  // namespace offramp::cuda

#pragma once

#include <string>
#include <vector>

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

struct Extents {
  Size rows;
  std::int64_t columns = 0;
  std::int64_t steps = 0;  ///< Of 64 in depth.
  double fill = 1;         ///< How much of a step is not padding.
};

/// How "product.cuh" divides its work. That file explains the fields.
struct Tiling {
  int rows = 64;
  int columns = 64;
  int groups = 1;
  bool take_turns = false;
  int residents = 1;  ///< Blocks that fit a multiprocessor.
  int split = 1;
  bool paired = false;

  std::string name() const;

  int tile_rows() const { return take_turns ? rows : rows * groups; }
  int sums() const { return rows / 64 * columns / 2; }
  unsigned threads() const;
  int stages(std::int64_t steps) const;
  int shared_bytes(std::int64_t steps) const;

  /// How many units of the epilogue have room in a thread's registers.
  int units_ahead(bool has_scales) const;

  /// Gives a launch its grid.
  void spread(Launch& launch, const Extents& extents) const;

  /// Its name, its cost, and where it suits.
  Variant variant(const Extents& extents, const Target& target) const;
};

std::vector<Tiling> tilings();

}  // namespace offramp::cuda

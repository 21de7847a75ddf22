#pragma once

#include <vector>

#include "backends/cuda/kernels/product_layout.h"
#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

struct Extents {
  Size matrices;
  Size rows;  ///< Of each.
  std::int64_t columns = 0;
  std::int64_t steps = 0;  ///< Of 64 in depth.
  double fill = 1;         ///< How much of a step is not padding.
};

std::vector<Tiling> tilings();

/// The few for a right operand that is not `RightLayout::Shuffled`.
std::vector<Tiling> tilings_for_batches();

/// `kBand` of "product_tiles.cuh".
int band_of(const Tiling& tiling, const Extents& extents);

/// Whether to ask the L2 cache for all the weights at the start.
bool prefetches_weights(const Tiling& tiling, const Extents& extents);

int stages_of(const Tiling& tiling, std::int64_t steps);

/// How many units of the epilogue have room in a thread's registers.
int units_ahead(const Tiling& tiling, bool has_scales);

/// Gives a launch its grid.
void spread(Launch& launch, const Tiling& tiling, const Extents& extents);

/// Its name, its cost, and where it suits.
Variant variant_of(const Tiling& tiling, const Extents& extents, const Target& target);

}  // namespace offramp::cuda

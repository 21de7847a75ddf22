// A product by experts around the main loop of "product_stream.cuh", which comes before this.

#include "routes.cuh"

/// A cluster takes one band of a tile. Where the layout makes passes, a band may be of any width.
/// `left(pair)` is the address of a row of the input.
template <class Routing, class Left, class Epilogue>
INLINE void stream_grouped_product(const Routing& routes, const Weights& weights, int columns,
                                   uint32 bands, Left left, Epilogue epilogue) {
  __shared__ int pairs[kRows];
  await_inputs();
  const RoutedTile tile = routes.tile(blockIdx.x / kSplit, bands);
  if (tile.rows == 0) return;
  for (int row = threadIdx.x; row < kRows; row += kThreads) pairs[row] = routes.pair(tile, row);
  __syncthreads();

  const int chunks = columns / 8;
  const int origin = tile.expert * chunks;
  const auto start = [&](int band) {
    return origin + (kLayout.makes_passes() ? band * chunks / bands : smaller(band * kChunks, chunks));
  };
  stream_product(
      weights, {0, tile.rows, int(start(tile.band)), int(8 * start(tile.band + 1))},
      [&](int row) { return left(pairs[row]); },
      [&](int row, int chunk) { return epilogue(pairs[row], chunk - origin); });
}

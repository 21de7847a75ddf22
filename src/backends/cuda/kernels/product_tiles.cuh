// Which tiles a product or a convolution has, and in which order "product_sm90.cuh" takes them.
//
// The generator defines kBand, how many rows of tiles are taken together, column by column, so that
// a wave of them shares both operands in the L2 cache.

#include "product_sm90.cuh"

/// If the last wave would leave half of the GPU idle, each of its tiles is cut in two.
struct AllTiles {
  const Problem& problem;
  const Share& share;
  uint32 down_each, down, across, whole, halved;

  INLINE AllTiles(const Problem& problem, const Share& share) : problem(problem), share(share) {
    down_each = (problem.rows + kTileRows * kPair - 1) / (kTileRows * kPair);
    down = down_each * problem.matrices;
    across = (problem.columns + kColumns - 1) / kColumns;
    const uint32 last_wave = down * across % share.stride;
    halved = kHalves && 2 * last_wave <= share.stride ? last_wave : 0;
    whole = down * across - halved;
  }

  INLINE int count() const { return whole + 2 * halved; }

  /// Whether a block's whole tiles all have the same weights.
  INLINE bool repeat_weights() const {
    return kBand == 1 && problem.matrices == 1 && share.stride % across == 0;
  }

  INLINE Tile at(uint32 number) const {
    const bool is_half = kHalves && number >= whole;
    const uint32 half = is_half ? number - whole : 0;
    const uint32 index = is_half ? whole + half / 2 : number;
    const uint32 top = index / (kBand * across) * kBand;
    const uint32 height = kBand == 1 ? 1 : smaller<uint32>(kBand, down - top);
    const uint32 place = index % (kBand * across);
    const uint32 line = top + place % height;
    const int matrix = problem.matrices == 1 ? 0 : line / down_each;
    const int row = ((line - matrix * down_each) * kPair + (kPaired ? share.rank : 0)) * kTileRows;
    const int column = place / height * kColumns + half % 2 * (kColumns / 2);
    return {matrix * problem.left_stride + row, row, column, matrix, is_half};
  }

  INLINE int result_row(const Tile& tile, int offset) const {
    const int row = tile.row + offset;
    if (problem.matrices == 1) return row;
    return row < problem.rows ? tile.matrix * problem.rows + row : kNowhere;
  }
};

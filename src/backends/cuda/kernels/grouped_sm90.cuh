// The tiles of a product by experts, for "product_sm90.cuh". Its left operand has the rows of the
// sorted pairs, and the results go back to the pairs' own places.

#include "product_sm90.cuh"
#include "routes.cuh"

/// The `row` of a tile counts back from the end of its pairs.
template <class Choice>
struct RoutedTiles {
  Routes<Choice, kTileRows> routes;
  uint32 bands;

  INLINE RoutedTiles(const Problem& problem, const Share&, Routes<Choice, kTileRows> given)
      : routes(given), bands((problem.columns + kColumns - 1) / kColumns) {}

  INLINE int count() const { return routes.table()[routes.table_length - 1].first_tile * bands; }
  INLINE bool repeat_weights() const { return false; }

  INLINE Tile at(uint32 number) const {
    const RoutedTile tile = routes.tile(number, bands);
    return {tile.first, -tile.rows, tile.band * kColumns, tile.expert, false, tile.is_alone};
  }

  INLINE int result_row(const Tile& tile, int offset) const {
    return tile.row + offset < 0 ? __ldg(routes.order + tile.left_row + offset) : kNowhere;
  }
};

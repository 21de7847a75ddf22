// How "sort_pairs.cuh" tells the products of a mixture of experts what to compute.

#pragma once

namespace offramp::cuda {

/// The sorted pairs of one expert are cut into tiles. A table has this for each tile. Its other
/// entries have no pairs, and the `first_tile` of the last is the number of tiles.
struct alignas(16) Route {
  int expert = 0;
  int first_pair = 0;
  int pairs = 0;
  int first_tile = 0;
};

/// There is a table for each height of a tile, and each height is twice the last.
inline constexpr int kLowestTile = 8;
inline constexpr int kRouteTables = 5;

constexpr int route_table_for(int tile_rows) {
  return tile_rows <= kLowestTile ? 0 : 1 + route_table_for(tile_rows / 2);
}

}  // namespace offramp::cuda

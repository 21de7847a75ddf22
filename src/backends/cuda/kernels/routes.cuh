// Shares out the work of a product by experts among blocks.

#include "routes_layout.h"

using offramp::cuda::Route;

/// A number that is no expert's is a fault, which the checks of the call report.
template <class Choice>
INLINE int expert_in(Choice choice, int experts) {
  return choice < experts ? choice : 0;
}

/// Some pairs of one expert, and a band of its columns.
struct RoutedTile {
  int expert, band, first, rows;
  bool is_alone = false;  ///< If so, its expert has no other pairs.
};

/// Few pairs are not sorted, and each is then a tile by itself.
template <class Choice, int kTileRows>
struct Routes {
  const Choice* choice;
  const uint32* order;
  const uint32* tables;
  int experts;
  int table_length;  ///< Or 0, if the pairs are not sorted.

  INLINE const Route* table() const {
    constexpr int kTable = offramp::cuda::route_table_for(kTileRows);
    return reinterpret_cast<const Route*>(tables) + kTable * table_length;
  }

  /// The tiles of an expert that read the same weights are neighbours, so that they run together.
  /// Beyond the last tile there are no rows.
  INLINE RoutedTile tile(uint32 number, uint32 bands) const {
    const int place = number / bands;
    if (table_length == 0) return {expert_in(choice[place], experts), int(number % bands), place, 1};
    const Route route = table()[place];
    if (route.pairs == 0) return {};
    const uint32 own = number - route.first_tile * bands;
    const uint32 tiles = (route.pairs + kTileRows - 1) / kTileRows;
    const int skipped = own % tiles * kTileRows;
    return {route.expert, int(own / tiles), route.first_pair + skipped,
            smaller(route.pairs - skipped, kTileRows), tiles == 1};
  }

  /// Beyond the tile's rows, it repeats the last.
  INLINE int pair(const RoutedTile& tile, int row) const {
    return table_length == 0 ? tile.first : order[tile.first + smaller(row, tile.rows - 1)];
  }
};

#pragma once

#include "passes/rows/claims.h"

// Indices such as those of `x[arange(batch), i]` depend on a row's position, but only so that each
// row finds itself.

namespace offramp::passes {

struct OwnCoordinate {
  RowAxis place;  ///< Where, among the axes that are indexed, the data must have its rows.
  Claims others;  ///< What is left to prove of the indices.
};

/// The coordinate that is sure to lead each row of `indices` to its own part of axes with these
/// `extents`. Unless `has_coordinates` along its last axis, `indices` is one coordinate.
std::optional<OwnCoordinate> find_own_coordinate(const Claim& indices, bool has_coordinates,
                                                 std::span<const Size> extents, const Batch& batch);

}  // namespace offramp::passes

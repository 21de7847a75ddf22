#pragma once

#include "ops/builder.h"
#include "ops/indexing.h"

namespace offramp::torch {

/// Whether an index picks by truth rather than by position.
bool is_mask(const Value* index);

/// `data[indices]`, where each index is a tensor of positions, a mask, or null for a whole axis.
///
/// The indices stretch to one shape. That takes the place of their axes if those are neighbours,
/// and else comes first. A negative position counts from the end if it `wraps`.
class Subscript {
 public:
  Subscript(Builder& b, const Value* data, const Values& indices, bool wraps = true);

  const Value* read() const;

  /// `target`, which is shaped like the data, with `updates` stretched over what `read` picks.
  const Value* write(const Value* target, const Value* updates, ops::ScatterKind kind) const;

 private:
  Shape picked_shape() const;
  Axes indexed_axes_first() const;
  Axes index_shape_first() const;

  Builder& b_;
  const Value* data_;
  bool wraps_;
  Axes axes_;
  Values positions_;  ///< For each of `axes_`.
  Shape index_shape_;
  std::int64_t place_ = 0;  ///< Where `index_shape_` begins in the result.
};

/// `mask`, which must fit the axes of `data` from `axis` on, with extents of 1 for the others.
const Value* mask_along(Builder& b, const Value* mask, const Value* data, std::int64_t axis);

/// The positions of the nonzero elements, as a vector for each axis.
Values nonzero_positions(Builder& b, const Value* x);

}  // namespace offramp::torch

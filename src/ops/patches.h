#pragma once

#include "ops/builder.h"
#include "ops/window.h"

// Operators that treat a convolution's windows as the columns of a matrix.

namespace offramp::ops {

/// Adds `columns` [batch, channels * elements of a window, windows] up into images of the spatial
/// shape `image`. The windows have the shape `kernel`, and lie as those of `geometry` do.
const Value* columns_to_image(Builder& b, const Convolution& geometry, const Value* columns,
                              const Shape& image, const Shape& kernel);

/// A convolution that reads each element of each window at a fractional offset from its place.
struct DeformableConvolution {
  Convolution geometry;
  std::int64_t offset_groups = 1;
  const Value* input = nullptr;
  const Value* weights = nullptr;
  /// [batch, offset groups * elements of a window * spatial axes, windows...]
  const Value* offsets = nullptr;
  /// Optional: a factor for each element, [batch, offset groups * elements, windows...]
  const Value* mask = nullptr;
  const Value* bias = nullptr;  ///< Optional.

  const Value* build(Builder& b) const;
};

}  // namespace offramp::ops

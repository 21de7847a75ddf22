#pragma once

#include "ops/builder.h"
#include "ops/sampling.h"

// What the decompositions that interpolate have in common.

namespace offramp::ops {

/// The float type in which elements of `dtype` are blended.
DType blending_type(DType dtype);

/// A size as a float of rank 0.
const Value* real_size(Builder& b, const Size& size, DType dtype);

/// The distance at which a linear or cubic filter ends.
std::int64_t filter_radius(Interpolation interpolation);

/// The weight of an element that lies `offset` from the point.
const Value* filter_weight(Builder& b, Interpolation interpolation, const Value* offset,
                           double cubic_coefficient);

/// Casts floats to `dtype`. Beyond the range of an integer type they become its ends.
const Value* saturated(Builder& b, const Value* x, DType dtype);

}  // namespace offramp::ops

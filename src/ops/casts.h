#pragma once

#include "ops/builder.h"

// The casts that are more than one `Cast`.

namespace offramp::ops {

/// The narrowest float type that holds two float types. Another type counts as float32.
DType wider_float(DType one, DType other);

/// Widens float16, in which a product may overflow before a factor brings it back into range.
const Value* with_room_to_scale(Builder& b, const Value* x);

/// What lies beyond the range of `dtype` becomes its nearest finite value. `x` holds floats, unless
/// `dtype` is a float type.
const Value* saturating_cast(Builder& b, const Value* x, DType dtype);

/// `Nearest` takes ties upwards.
OFFRAMP_ENUM(Rounding, Up, Down, Nearest);

/// The magnitude as a float8_e8m0fnu. Without `saturate`, one out of range becomes NaN.
const Value* to_power_of_two(Builder& b, const Value* x, Rounding rounding, bool saturate);

}  // namespace offramp::ops

#include "ops/casts.h"

#include <cmath>

#include "tensor/minifloat.h"

namespace offramp::ops {

DType wider_float(DType one, DType other) {
  if (one == other && is_float(one)) return one;
  return one == DType::Float64 || other == DType::Float64 ? DType::Float64 : DType::Float32;
}

const Value* with_room_to_scale(Builder& b, const Value* x) {
  return x->dtype() == DType::Float16 ? b.widen(x) : x;
}

const Value* saturating_cast(Builder& b, const Value* x, DType dtype) {
  x = b.cast(x, wider_float(x->dtype(), DType::Float32));
  if (is_float(dtype)) {
    return b.cast(b.min(b.max(x, -largest_float(dtype)), largest_float(dtype)), dtype);
  }
  // float32 cannot name the largest value of a wider integer.
  if (bit_width(dtype) > 16) x = b.cast(x, DType::Float64);
  const double count = std::ldexp(1, bit_width(dtype));
  const double lowest = is_signed_integer(dtype) ? -count / 2 : 0;
  return b.cast(b.min(b.max(x, lowest), lowest + count - 1), dtype);
}

const Value* to_power_of_two(Builder& b, const Value* x, Rounding rounding, bool saturate) {
  constexpr DType kType = DType::Float8E8M0;
  const double largest = largest_float(kType);
  const Value* size = b.unary(UnaryKind::Abs, b.cast(x, DType::Float64));
  const Value* held = b.min(b.max(size, 1 / largest), largest);
  const Value* power = b.cast(b.cast(held, kType), DType::Float64);
  if (rounding == Rounding::Up) power = b.select(b.less(power, held), b.mul(power, 2), power);
  if (rounding == Rounding::Down) power = b.select(b.less(held, power), b.div(power, 2), power);
  return b.cast(saturate ? power : b.select(b.equal(held, size), power, NAN), kType);
}

}  // namespace offramp::ops

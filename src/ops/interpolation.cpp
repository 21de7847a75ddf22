#include "ops/interpolation.h"

#include <cmath>

namespace offramp::ops {

DType blending_type(DType dtype) {
  const bool wide = is_float(dtype) ? dtype == DType::Float64 : bit_width(dtype) > 16;
  return wide ? DType::Float64 : DType::Float32;
}

const Value* real_size(Builder& b, const Size& size, DType dtype) {
  return b.cast(b.size(size), dtype);
}

std::int64_t filter_radius(Interpolation interpolation) {
  return interpolation == Interpolation::Cubic ? 2 : 1;
}

const Value* filter_weight(Builder& b, Interpolation interpolation, const Value* offset,
                           double cubic_coefficient) {
  const auto radius = static_cast<double>(filter_radius(interpolation));
  const Value* x = b.min(b.unary(UnaryKind::Abs, offset), radius);
  if (interpolation == Interpolation::Linear) return b.sub(1, x);

  // Keys's two cubics, factored so that they are exactly 0 at whole distances.
  const double a = cubic_coefficient;
  const Value* near = b.sub(b.mul(b.sub(b.mul(x, a + 2), 1), x), 1);
  const Value* far = b.mul(b.mul(b.sub(x, 2), b.sub(x, 2)), a);
  return b.mul(b.sub(x, 1), b.select(b.less(x, 1), near, far));
}

const Value* saturated(Builder& b, const Value* x, DType dtype) {
  if (!is_integer(dtype)) return b.cast(x, dtype);
  const bool is_signed = is_signed_integer(dtype);
  const double end = std::ldexp(1, bit_width(dtype) - (is_signed ? 1 : 0));
  const double highest = std::floor(std::nextafter(end, 0));
  return b.cast(b.min(b.max(x, is_signed ? -end : 0), highest), dtype);
}

}  // namespace offramp::ops

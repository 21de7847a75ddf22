#include "precision/grid.h"

#include "tensor/dtype.h"
#include "tensor/minifloat.h"

namespace offramp::precision {

Grid::Grid(DType codes)
    : is_float_(is_float(codes)),
      sign_bit_(bit_width(codes) - 1),
      largest_(largest_code(codes)),
      lowest_(is_unsigned_integer(codes) ? 0 : -largest_ - (codes == DType::Int4 ? 1.0F : 0)) {
  if (codes == DType::Float8E4M3) std::tie(least_normal_, fraction_bits_) = std::pair(0x1p-6F, 3);
  if (codes == DType::Float4E2M1) std::tie(least_normal_, fraction_bits_) = std::pair(1.0F, 1);
  rounder_ = std::ldexp(0x1.8p23F, -fraction_bits_);
}

float largest_code(DType codes) {
  if (is_float(codes)) return static_cast<float>(largest_float(codes));
  return std::ldexp(1.0F, bit_width(codes) - (is_signed_integer(codes) ? 1 : 0)) - 1;
}

float representable_scale(float scale, DType dtype) {
  const Minifloat& type = Minifloat::of(dtype);
  // The least of float16. Smaller ones would have no reciprocal even in float32.
  scale = std::max(scale, 0x1p-24F);
  const std::uint32_t bits = type.encode(scale);
  return static_cast<float>(type.decode(type.decode(bits) < scale ? bits + 1 : bits));
}

}  // namespace offramp::precision

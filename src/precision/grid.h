#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "offramp/tensor.h"

namespace offramp::precision {

/// The codes of one type, as floats. It is called for every weight, so it uses no table, and loops
/// over it are vectorised.
class Grid {
 public:
  explicit Grid(DType codes);

  float lowest() const { return lowest_; }
  float largest() const { return largest_; }

  float nearest(float x) const {
    x = x < lowest_ ? lowest_ : x;
    x = x > largest_ ? largest_ : x;
    const auto binade = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7f800000U);
    // Beside this, float32's last place is one step, so the sum rounds, with ties to even.
    const float large = (binade > least_normal_ ? binade : least_normal_) * rounder_;
    return x + large - large;
  }

  /// How a result of `nearest` is stored.
  std::uint8_t bits_of(float code) const {
    if (!is_float_) return static_cast<std::int32_t>(code) & ((2 << sign_bit_) - 1);
    // A subnormal has the fraction of its sum with the least normal number, and the exponent
    // before.
    const bool is_subnormal = std::abs(code) < least_normal_;
    const auto size =
        std::bit_cast<std::uint32_t>(std::abs(code) + (is_subnormal ? least_normal_ : 0));
    const std::uint32_t steps =
        (size - std::bit_cast<std::uint32_t>(least_normal_)) >> (23 - fraction_bits_);
    return (steps + (is_subnormal ? 0 : 1U << fraction_bits_)) | (code < 0 ? 1U << sign_bit_ : 0);
  }

 private:
  bool is_float_;
  int sign_bit_;
  float largest_;
  float lowest_;
  float least_normal_ = 256;  // Integers are spaced like the subnormals of such a float.
  int fraction_bits_ = 8;
  float rounder_ = 0;
};

/// The largest positive value.
float largest_code(DType codes);

/// The least value of `dtype` that is positive, and no less than `scale`.
float representable_scale(float scale, DType dtype);

}  // namespace offramp::precision

#pragma once

#include <cstdint>

#include "offramp/tensor.h"

namespace offramp {

/// The bit pattern of a float type narrower than 32 bits.
class Minifloat {
 public:
  static const Minifloat& of(DType dtype);

  double decode(std::uint32_t bits) const;

  /// Rounds to nearest, ties to even. What is too large becomes infinity, or NaN in a type with
  /// no infinity, or the largest value in a type with neither.
  std::uint32_t encode(double value) const;

  double largest() const { return decode(largest_); }

 private:
  enum class Specials {
    Ieee,
    AllOnesIsNan,
    NegativeZeroIsNan,
    None,
    PowersOfTwo,  ///< No sign and no zero; all ones is NaN.
  };

  Minifloat(int exponent_bits, int mantissa_bits, int bias, Specials specials);
  std::uint32_t encode_power_of_two(double value) const;

  int mantissa_bits_;
  int bias_;
  Specials specials_;
  std::uint32_t sign_;
  std::uint32_t largest_;
  std::uint32_t nan_;
};

/// The largest finite value of a float type.
double largest_float(DType dtype);

}  // namespace offramp

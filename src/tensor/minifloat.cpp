#include "tensor/minifloat.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"
#include "tensor/dtype.h"

namespace offramp {
namespace {

constexpr int kDoubleBias = 1023;
constexpr int kDoubleMantissaBits = 52;

// Whole models' weights pass through here, and ldexp and ilogb would take most of that time.
double two_to(int exponent) {
  return std::bit_cast<double>(std::int64_t{exponent + kDoubleBias} << kDoubleMantissaBits);
}

int exponent_of(double size) {
  return static_cast<int>(std::bit_cast<std::int64_t>(size) >> kDoubleMantissaBits) - kDoubleBias;
}

}  // namespace

Minifloat::Minifloat(int exponent_bits, int mantissa_bits, int bias, Specials specials)
    : mantissa_bits_(mantissa_bits),
      bias_(bias),
      specials_(specials),
      sign_(1U << (exponent_bits + mantissa_bits)),
      largest_(sign_ - 1),
      nan_(specials == Specials::NegativeZeroIsNan ? sign_ : sign_ - 1) {
  if (specials == Specials::AllOnesIsNan || specials == Specials::PowersOfTwo) largest_ -= 1;
  if (specials == Specials::Ieee) {
    largest_ -= 1U << mantissa_bits;
    nan_ = largest_ + 1 + (1U << (mantissa_bits - 1));
  }
}

const Minifloat& Minifloat::of(DType dtype) {
  static const Minifloat float16(5, 10, 15, Specials::Ieee);
  static const Minifloat bfloat16(8, 7, 127, Specials::Ieee);
  static const Minifloat e5m2(5, 2, 15, Specials::Ieee);
  static const Minifloat e5m2_fnuz(5, 2, 16, Specials::NegativeZeroIsNan);
  static const Minifloat e4m3(4, 3, 7, Specials::AllOnesIsNan);
  static const Minifloat e4m3_fnuz(4, 3, 8, Specials::NegativeZeroIsNan);
  static const Minifloat e8m0(8, 0, 127, Specials::PowersOfTwo);
  static const Minifloat e2m1(2, 1, 1, Specials::None);
  switch (dtype) {
    case DType::Float16: return float16;
    case DType::BFloat16: return bfloat16;
    case DType::Float8E5M2: return e5m2;
    case DType::Float8E5M2Fnuz: return e5m2_fnuz;
    case DType::Float8E4M3: return e4m3;
    case DType::Float8E4M3Fnuz: return e4m3_fnuz;
    case DType::Float8E8M0: return e8m0;
    case DType::Float4E2M1: return e2m1;
    default: fail("{} is not a narrow float type", dtype);
  }
}

double Minifloat::decode(std::uint32_t bits) const {
  const double sign = (bits & sign_) != 0 ? -1 : 1;
  const std::uint32_t magnitude = bits & (sign_ - 1);
  if (specials_ == Specials::Ieee && magnitude == largest_ + 1) return sign * INFINITY;
  if (magnitude > largest_ || (specials_ == Specials::NegativeZeroIsNan && bits == sign_)) {
    return std::copysign(NAN, sign);
  }
  const auto exponent = static_cast<int>(magnitude >> mantissa_bits_);
  if (specials_ == Specials::PowersOfTwo) return two_to(exponent - bias_);
  const std::uint32_t unit = 1U << mantissa_bits_;
  const std::uint32_t mantissa = (magnitude & (unit - 1)) + (exponent > 0 ? unit : 0);
  return sign * mantissa * two_to(std::max(exponent, 1) - bias_ - mantissa_bits_);
}

std::uint32_t Minifloat::encode(double value) const {
  if (specials_ == Specials::PowersOfTwo) return encode_power_of_two(value);
  const std::uint32_t sign = std::signbit(value) ? sign_ : 0;
  if (std::isnan(value)) return specials_ == Specials::None ? sign_ : sign | nan_;

  // Counted in units of the last place, the mantissa carries into the exponent by itself.
  const double size = std::min(std::abs(value), two_to(2 * bias_ + 2));
  const int exponent = std::max(exponent_of(size), 1 - bias_);
  const double magnitude = std::nearbyint(size * two_to(mantissa_bits_ - exponent)) +
                           ((exponent + bias_ - 1) << mantissa_bits_);
  if (magnitude == 0 && specials_ == Specials::NegativeZeroIsNan) return 0;
  if (magnitude <= largest_) return sign | static_cast<std::uint32_t>(magnitude);
  if (specials_ == Specials::Ieee) return sign | (largest_ + 1);
  return sign | (specials_ == Specials::None ? largest_ : nan_);
}

std::uint32_t Minifloat::encode_power_of_two(double value) const {
  if (!(value > 0) || std::isinf(value)) return nan_;
  const int below = std::ilogb(value);
  const int nearest = below + (std::ldexp(value, -below) >= 1.5 ? 1 : 0);
  return std::clamp(nearest + bias_, 0, static_cast<int>(nan_));
}

double largest_float(DType dtype) {
  if (dtype == DType::Float64) return std::numeric_limits<double>::max();
  if (dtype == DType::Float32) return std::numeric_limits<float>::max();
  return Minifloat::of(dtype).largest();
}

}  // namespace offramp

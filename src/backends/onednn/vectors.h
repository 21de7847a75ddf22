#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

// Functions without branches or calls, so that loops over them are vectorised. Unlike oneDNN's,
// they pass NaN on and are right at the infinities.

namespace offramp::onednn {

#ifdef __x86_64__
enum class Vectors { Sse, Avx2, Avx512 };

/// The widest that oneDNN uses here.
Vectors widest_vectors();

template <class Loops>
[[gnu::flatten, gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma")]] void with_avx512(
    const Loops& loops) {
  loops();
}

template <class Loops>
[[gnu::flatten, gnu::target("avx2,fma")]] void with_avx2(const Loops& loops) {
  loops();
}
#endif

/// Runs `loops`, compiled with all that it calls for this processor's vectors.
template <class Loops>
void vectorized(const Loops& loops) {
#ifdef __x86_64__
  static const Vectors widest = widest_vectors();
  if (widest == Vectors::Avx512) return with_avx512(loops);
  if (widest == Vectors::Avx2) return with_avx2(loops);
#endif
  loops();
}

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

inline float smaller(float x, float y) { return y < x || std::isnan(y) ? y : x; }
inline float larger(float x, float y) { return y > x || std::isnan(y) ? y : x; }

/// The coefficients start with the constant.
template <class... Higher>
float polynomial(float x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return static_cast<float>(constant);
  } else {
    return static_cast<float>(constant) + x * polynomial(x, higher...);
  }
}

inline float exponential(float x) {
  // Processors are slow to underflow, and a masked score always would.
  const bool vanishes = x < -104;
  x = vanishes ? 0 : x;
  x = x > 89 ? 89 : x;

  // A sum with this has no fraction, and its lowest bits hold the whole number.
  constexpr float kRounder = 0x1.8p23F;
  const float sum = x * std::numbers::log2e_v<float> + kRounder;
  const float twos = sum - kRounder;
  constexpr float kShortLn2 = 0x1.62ep-1F;
  const float rest =
      x - twos * kShortLn2 - twos * static_cast<float>(std::numbers::ln2 - kShortLn2);
  const float series =
      polynomial(rest, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);

  // One factor could not reach the ends of the range.
  const auto power = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(sum) -
                                               std::bit_cast<std::uint32_t>(kRounder));
  const auto two_to = [](std::int32_t n) { return std::bit_cast<float>((n + 127) << 23); };
  const float result = series * two_to(power >> 1) * two_to(power - (power >> 1));
  return vanishes ? 0 : result;
}

inline float sigmoid(float x) {
  const float decay = exponential(-std::abs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

inline float hyperbolic_tangent(float x) {
  const float near_zero =
      x * polynomial(x * x, 1, -1. / 3, 2. / 15, -17. / 315, 62. / 2835, -1382. / 155925);
  const float far = std::copysign(1 - 2 / (exponential(2 * std::abs(x)) + 1), x);
  return std::abs(x) < 0.35F ? near_zero : far;
}

/// 1 - erf(x) for x >= 0, to within 1e-7. The polynomial is a least-squares fit to its logarithm.
inline float error_complement(float x) {
  const float logarithm =
      x * polynomial(x, -1.12837982, -0.636607349, -0.102855012, 0.0193827692, -0.000202650757,
                     -0.00134541048, 0.000473600812, -7.67492747e-05, 5.04004174e-06);
  return exponential(x > 4 ? -kInfinity : logarithm);
}

inline float error_function(float x) {
  const float series = polynomial(x * x, 1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320);
  const float near_zero = x * (2 * std::numbers::inv_sqrtpi_v<float>)*series;
  const float far = std::copysign(1 - error_complement(std::abs(x)), x);
  return std::abs(x) < 0.5F ? near_zero : far;
}

inline float gelu(float x) {
  const float tail = error_complement(std::abs(x) * (1 / std::numbers::sqrt2_v<float>)) / 2;
  return x * (x < 0 ? tail : 1 - tail);
}

inline float gelu_by_tanh(float x) {
  constexpr double kFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * polynomial(x * x, kFactor, kFactor * 0.044715));
}

inline float nearest_float16(float x) {
  // In a sum with 2^13 times its leading bit, a float keeps the 11 bits that float16 has.
  const auto leading = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7f800000U);
  const float rounder = std::clamp(leading, 0x1p-14F, 0x1p15F) * 0x1p13F;
  const float size = std::abs(x) + rounder - rounder;
  return std::copysign(size > 65504 ? kInfinity : size, x);
}

inline float nearest_bfloat16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const auto nearest = std::bit_cast<float>((bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U);
  return std::isnan(x) ? x : nearest;
}

/// `y` may be `x`.
inline void softmax(const float* x, float* y, std::int64_t count) {
  float largest = -kInfinity;
#pragma omp simd reduction(max : largest)
  for (std::int64_t i = 0; i < count; ++i) largest = x[i] > largest ? x[i] : largest;
  // A long sum of floats would lose its small terms.
  constexpr std::int64_t kPiece = 1024;
  double total = 0;
  for (std::int64_t start = 0; start < count; start += kPiece) {
    const std::int64_t end = std::min(count, start + kPiece);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (std::int64_t i = start; i < end; ++i) {
      y[i] = exponential(x[i] - largest);
      sum += y[i];
    }
    total += sum;
  }
  const auto factor = static_cast<float>(1 / total);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) y[i] *= factor;
}

}  // namespace offramp::onednn

#include <immintrin.h>

#include "backends/onednn/stored_weights.h"

#ifndef __clang__
#pragma GCC target("avx2,fma,f16c")
#endif

#include "backends/onednn/stored_kernels.h"

namespace offramp::onednn {
namespace {

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  static constexpr std::int64_t kWidth = 8;
  static constexpr int kColumns = 3;
  static constexpr bool kMixesNibbles = false;

  static float sum(Floats floats) {
    __m128 half = _mm256_castps256_ps128(floats) + _mm256_extractf128_ps(floats, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
  }

  static __m128i bytes_at(const void* at) { return _mm_loadu_si64(at); }
  static __m128i words_at(const void* at) {
    return _mm_loadu_si128(static_cast<const __m128i_u*>(at));
  }

  static Floats from_float16(const void* at) { return _mm256_cvtph_ps(words_at(at)); }
  static Floats from_bfloat16(const void* at) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(words_at(at)), 16));
  }
  static Floats from_int8(const void* at) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes_at(at)));
  }
  static Floats from_uint8(const void* at) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes_at(at)));
  }
  static Floats from_float8(const void* at) {
    using Words [[gnu::vector_size(16)]] = std::uint16_t;
    const Words halves = float8_as_float16(Words(_mm_cvtepi8_epi16(bytes_at(at))));
    return _mm256_cvtph_ps(__m128i(halves)) * kFloat8Factor;
  }

  struct Nibbles {
    Floats low;
    Floats high;

    void set(const float* values, float zero, float scale) {
      low = (_mm256_loadu_ps(values) - zero) * scale;
      high = (_mm256_loadu_ps(values + kWidth) - zero) * scale;
    }
    Floats operator()(const std::uint8_t* at) const {
      const __m256i codes = _mm256_srlv_epi32(_mm256_set1_epi32(unaligned<std::int32_t>(at)),
                                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
      return _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, codes),
                              _mm256_permutevar8x32_ps(high, codes),
                              _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
    }
  };
};

}  // namespace

const StoredKernels kStoredAvx2 = KernelsWith<Avx2>::kAll;

}  // namespace offramp::onednn

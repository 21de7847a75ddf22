#include <immintrin.h>

#include "backends/onednn/stored_weights.h"

#ifndef __clang__
#pragma GCC target("avx512f,avx512vl,avx512bw,avx512dq,fma")
// Its own intrinsics start from undefined vectors.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include "backends/onednn/stored_kernels.h"

namespace offramp::onednn {
namespace {

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  static constexpr std::int64_t kWidth = 16;
  static constexpr int kColumns = 6;
  static constexpr bool kMixesNibbles = true;

  static float sum(Floats floats) { return _mm512_reduce_add_ps(floats); }

  static __m128i bytes_at(const void* at) { return _mm_loadu_epi8(at); }
  static __m256i words_at(const void* at) { return _mm256_loadu_epi16(at); }

  static Floats from_float16(const void* at) { return _mm512_cvtph_ps(words_at(at)); }
  static Floats from_bfloat16(const void* at) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(words_at(at)), 16));
  }
  static Floats from_int8(const void* at) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes_at(at)));
  }
  static Floats from_uint8(const void* at) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes_at(at)));
  }
  static Floats from_float8(const void* at) {
    using Words [[gnu::vector_size(32)]] = std::uint16_t;
    const Words halves = float8_as_float16(Words(_mm256_cvtepi8_epi16(bytes_at(at))));
    return _mm512_cvtph_ps(__m256i(halves)) * kFloat8Factor;
  }

  /// Eight bytes go to every pair of lanes, so the first eight codes reach the even ones.
  struct Nibbles {
    Floats table;

    void set(const float* values, float zero, float scale) {
      table = (_mm512_loadu_ps(values) - zero) * scale;
    }
    Floats operator()(const std::uint8_t* at) const {
      const __m512i shifts =
          _mm512_setr_epi32(0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28);
      const __m512i codes = _mm512_set1_epi64(unaligned<std::int64_t>(at));
      return _mm512_permutexvar_ps(_mm512_srlv_epi32(codes, shifts), table);
    }
  };

  static Floats mixed(Floats x) {
    return __builtin_shufflevector(x, x, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
  }
  static Floats in_order(Floats x) {
    return __builtin_shufflevector(x, x, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
  }
};

}  // namespace

const StoredKernels kStoredAvx512 = KernelsWith<Avx512>::kAll;

}  // namespace offramp::onednn

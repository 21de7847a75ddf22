// The functions that generated kernels call. `Index` is the integer that they count in.

#include "random.cuh"
#include "reduction_layout.h"

// Memory

template <int kBytes>
struct WordOf {
  using Type = uint32;
};
template <>
struct WordOf<1> {
  using Type = uint8;
};
template <>
struct WordOf<2> {
  using Type = uint16;
};

/// Elements as they lie in memory, in whole words so that they take few registers.
template <int kBytes>
using Words = Chunk<typename WordOf<kBytes>::Type, (kBytes + 3) / 4>;

template <int kCount, class Bits>
INLINE Words<kCount * sizeof(Bits)> load(const Bits* address, bool guard) {
  Words<kCount * sizeof(Bits)> words = {};
  if (guard) words = *reinterpret_cast<const decltype(words)*>(address);
  return words;
}

template <class Type, int kPlace, class Loaded>
INLINE typename Type::Number element(const Loaded& words) {
  using Bits = typename Type::Bits;
  constexpr int kWord = kPlace * sizeof(Bits) / 4;
  if constexpr (sizeof(Bits) == 8) {
    return Type::decode(bit_cast<Bits>(uint64(words.at[kWord + 1]) << 32 | words.at[kWord]));
  } else if constexpr (sizeof(Bits) == 4) {
    return Type::decode(bit_cast<Bits>(words.at[kWord]));
  } else {
    return Type::decode(Bits(words.at[kWord] >> kPlace * sizeof(Bits) % 4 * 8));
  }
}

template <class Type, class... Numbers>
INLINE void store(typename Type::Bits* tensor, Index address, Numbers... given) {
  using Bits = typename Type::Bits;
  using Number = typename Type::Number;
  constexpr int kCount = sizeof...(given);
  const Number numbers[] = {Number(given)...};
  if constexpr (sizeof(Bits) == 2 && Number(0.5) != 0 && kCount > 1) {
    Chunk<uint32, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      pairs.at[i] = encode_pair<Type>(numbers[2 * i], numbers[2 * i + 1]);
    }
    *reinterpret_cast<decltype(pairs)*>(tensor + address) = pairs;
  } else {
    *reinterpret_cast<Chunk<Bits, kCount>*>(tensor + address) = {{Type::encode(given)...}};
  }
}

/// The nearest int8, uint8 or float8.
template <class Type>
INLINE typename Type::Number saturated(float x) {
  if constexpr (typename Type::Number(0.5) != 0) {
    return rounded<Type>(smaller(larger(x, -448.0F), 448.0F));
  } else {
    constexpr float kLowest = typename Type::Number(-1) < 0 ? -128 : 0;
    return to_integer(rint(smaller(larger(x, kLowest), kLowest + 255)));
  }
}

/// Four of them in a word, which a GPU converts two at a time.
template <class Type>
INLINE uint32 encode_saturated(const float* x) {
  uint32 word = 0;
#if __CUDA_ARCH__ >= 890
  if constexpr (typename Type::Number(0.5) != 0) {
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
  } else {
    const auto pack = [&](float low, float high) {
      if constexpr (typename Type::Number(-1) < 0) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
            : "+r"(word)
            : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
      } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
            : "+r"(word)
            : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
      }
    };
    pack(x[2], x[3]);
    pack(x[0], x[1]);
  }
#else
  for (int i = 0; i < 4; ++i) word |= uint32(Type::encode(saturated<Type>(x[i]))) << 8 * i;
#endif
  return word;
}

template <class Type, class... Numbers>
INLINE void store_saturated(uint8* tensor, Index address, Numbers... given) {
  constexpr int kWords = sizeof...(given) / 4;
  if constexpr (kWords == 0) {
    store<Type>(tensor, address, saturated<Type>(given)...);
  } else {
    const float numbers[] = {float(given)...};
    Chunk<uint32, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words.at[i] = encode_saturated<Type>(numbers + 4 * i);
    *reinterpret_cast<decltype(words)*>(tensor + address) = words;
  }
}

template <class Type, int kWidth, int kPlace, class Loaded>
INLINE typename Type::Number packed_element(const Loaded& words) {
  return Type::decode(words.at[kPlace * kWidth / 32] >> kPlace * kWidth % 32 &
                      ((1U << kWidth) - 1));
}

template <class Type, int kWidth>
INLINE typename Type::Number load_packed(const uint8* tensor, int64 address, bool guard) {
  const uint32 byte = guard ? tensor[address * kWidth / 8] : 0;
  return Type::decode(byte >> address * kWidth % 8 & ((1U << kWidth) - 1));
}

template <class Type, int kWidth>
INLINE void store_packed(uint8* tensor, int64 address, typename Type::Number x) {
  constexpr uint32 kMask = (1U << kWidth) - 1;
  uint32* word = reinterpret_cast<uint32*>(tensor) + address * kWidth / 32;
  const int shift = address * kWidth % 32;
  atomicAnd(word, ~(kMask << shift));
  atomicOr(word, (Type::encode(x) & kMask) << shift);
}

template <class Type>
INLINE typename Type::Number literal(uint64 bits) {
  return element<Type, 0>(Chunk<uint32, 2>{{uint32(bits), uint32(bits >> 32)}});
}

/// Starts to bring a constant into the L2 cache, in pieces that the first blocks share.
INLINE void prefetch(const void* constant, uint32 bytes) {
#if __CUDA_ARCH__ >= 900
  constexpr uint32 kPiece = 4096;
  constexpr uint32 kMostBlocks = 128;
  const uint32 blocks = smaller(gridDim.x, kMostBlocks);
  if (blockIdx.x >= blocks || threadIdx.x >= 32) return;
  bytes &= ~15U;
  for (uint32 start = (threadIdx.x * blocks + blockIdx.x) * kPiece; start < bytes;
       start += 32 * blocks * kPiece) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                     static_cast<const char*>(constant) + start),
                 "r"(smaller(kPiece, bytes - start)));
  }
#endif
}

// Positions

template <class T>
struct UnsignedOf {
  using Type = T;
};
template <>
struct UnsignedOf<int32> {
  using Type = uint32;
};
template <>
struct UnsignedOf<int64> {
  using Type = uint64;
};

/// In which a T's arithmetic wraps.
template <class T>
using Wrapping = typename UnsignedOf<T>::Type;

INLINE Index quotient(Wrapping<Index> x, Wrapping<Index> divisor) { return x / divisor; }
INLINE bool is_within(Wrapping<Index> x, Wrapping<Index> extent) { return x < extent; }

/// -1 if it is out of range.
INLINE Index from_the_end(int64 index, Index extent) {
  if (index < 0) index += extent;
  return index >= 0 && index < extent ? index : -1;
}

INLINE Index pad_by_edge(Index x, Index extent) { return smaller(larger<Index>(x, 0), extent - 1); }

INLINE Index pad_by_wrap(Index x, Index extent) {
  return extent > 0 ? (x % extent + extent) % extent : 0;
}

INLINE Index pad_by_reflect(Index x, Index extent) {
  x = pad_by_wrap(x, 2 * extent - 2);
  return x < extent ? x : 2 * extent - 2 - x;
}

/// How many of `first`, `first + step` and so on lie from 0 up to `extent`.
INLINE Index taps_inside(Index first, Index taps, Index step, Index extent) {
  const Index begin = first < 0 ? (step - 1 - first) / step : 0;
  return larger<Index>(smaller(taps, (extent - first + step - 1) / step) - begin, 0);
}

// Arithmetic. It is defined for all operands: an integer divided by zero gives zero.

template <class T>
constexpr bool kIsFloat = T(0.5) != T(0);

template <class T>
INLINE T plus(T x, T y) {
  return Wrapping<T>(x) + Wrapping<T>(y);
}

template <class T>
INLINE T minus(T x, T y) {
  return Wrapping<T>(x) - Wrapping<T>(y);
}

template <class T>
INLINE T times(T x, T y) {
  return Wrapping<T>(x) * Wrapping<T>(y);
}

template <class T>
INLINE T negated(T x) {
  return -Wrapping<T>(x);
}

template <class T>
INLINE T magnitude(T x) {
  if constexpr (kIsFloat<T>) return fabs(x);
  return x > 0 ? x : negated(x);
}

template <class T>
INLINE T sign(T x) {
  if (x > 0) return 1;
  return x < 0 ? T(-1) : x;
}

template <class T>
INLINE T divide(T x, T y) {
  if constexpr (!kIsFloat<T>) {
    if (y == 0) return 0;
    if (T(-1) < 0 && y == T(-1)) return negated(x);
  }
  return x / y;
}

template <class T>
INLINE T truncated_remainder(T x, T y) {
  if constexpr (kIsFloat<T>) return fmod(x, y);
  return minus(x, times(divide(x, y), y));
}

template <class T>
INLINE T floored_remainder(T x, T y) {
  const T rest = truncated_remainder(x, y);
  if (rest != 0) return (rest > 0) != (y > 0) ? plus(rest, y) : rest;
  if constexpr (kIsFloat<T>) return copysign(rest, y);
  return 0;
}

template <class T>
INLINE T floor_divide(T x, T y) {
  if constexpr (kIsFloat<T>) return floor(x / y);
  return divide(x, y) - (floored_remainder(x, y) != truncated_remainder(x, y));
}

template <class T>
INLINE T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return exponent == 2 ? base * base : pow(base, exponent);
  } else {
    // Only 1 and -1 have whole reciprocals.
    if (exponent < 0 && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (Wrapping<T> bits = exponent; bits != 0; bits /= 2) {
      if (bits % 2 == 1) result = times(result, base);
      base = times(base, base);
    }
    return result;
  }
}

template <class T>
INLINE T shift_left(T x, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? Wrapping<T>(x) << count : 0;
}

template <class T>
INLINE T shift_right(T x, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? x >> count : x >> (8 * sizeof(T) - 1) >> 1;
}

template <class T>
INLINE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
INLINE T gelu(T x) {
  return T(0.5) * x * (1 + erf(x * T(0.70710678118654752)));
}

template <class T>
INLINE T gelu_by_tanh(T x) {
  return T(0.5) * x * (1 + tanh((x + T(0.044715) * x * x * x) * T(0.79788456080286536)));
}

// The rough functions are far closer than a 16-bit float can show.

constexpr float kLog2E = 1.4426950408889634F;

#ifdef __CUDA_ARCH__
INLINE float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
INLINE float rough_exp2(float x) { return exp2f(x); }
INLINE float rough_reciprocal(float x) { return 1 / x; }
#endif

INLINE float rough_exp(float x) { return rough_exp2(x * kLog2E); }
INLINE float rough_sigmoid(float x) { return rough_reciprocal(1 + rough_exp2(x * -kLog2E)); }

INLINE float rough_gelu_by_tanh(float x) {
  constexpr float kSlope = -2 * 0.79788456F * kLog2E;
  return x * rough_reciprocal(1 + rough_exp2(x * (kSlope + kSlope * 0.044715F * x * x)));
}

/// The polynomial is a fit to the binary logarithm of the normal distribution's tail.
INLINE float rough_gelu(float x) {
  const float a = fminf(fabsf(x), 7);
  float tail = 2.3983628e-05F;
  tail = fmaf(tail, a, -6.8841782e-04F);
  tail = fmaf(tail, a, 7.8201606e-03F);
  tail = fmaf(tail, a, -5.3028431e-02F);
  tail = fmaf(tail, a, -0.45903468F);
  tail = fmaf(tail, a, -1.1511256F);
  tail = fmaf(tail, a, -0.99999962F);
  return larger(x, 0.0F) - a * rough_exp2(tail);
}

// Reductions

/// Combines the values of `kSpan` threads that lie `kStride` apart, in a block of `kThreads`.
/// All of them get the result if `kForAll`, and else the first.
template <int kThreads, int kSpan, int kStride, bool kForAll, class T, int kCount, class Operation>
INLINE void combine(T (&values)[kCount], T neutral, Operation operation) {
  const auto across_the_warp = [&](T x, int end) {
#pragma unroll
    for (int distance = kStride; distance < end; distance *= 2) {
      x = operation(x, __shfl_xor_sync(~0U, x, distance));
    }
    return x;
  };
  constexpr int kWarps = kSpan > 1 ? kSpan * kStride / 32 : 0;
#pragma unroll
  for (T& value : values) value = across_the_warp(value, kWarps > 0 ? 32 : kSpan * kStride);
  constexpr int kPartial = offramp::cuda::partial_totals(kThreads, kSpan, kStride);
  if constexpr (kPartial > 0) {
    __shared__ T partial[kCount][kPartial];
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    if (lane < kStride) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) partial[i][warp * kStride + lane] = values[i];
    }
    __syncthreads();
    if (!kForAll && warp % kWarps != 0) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      T x = neutral;
      for (int place = lane; place < kWarps * kStride; place += 32) {
        x = operation(x, partial[i][warp / kWarps * kWarps * kStride + place]);
      }
      values[i] = across_the_warp(x, 32);
    }
  }
}

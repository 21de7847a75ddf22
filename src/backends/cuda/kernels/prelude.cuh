// What every kernel starts with. It includes nothing, so NVRTC needs no headers and starts quickly.
//
// An element type is a struct with the `Bits` that it is stored as, the `Number` that it is
// computed in, and `decode` and `encode` between them.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

#define INLINE __device__ __forceinline__

#if __CUDA_ARCH__ >= 900
/// Waits until the kernels before this one have finished.
INLINE void await_inputs() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// Lets the next kernel start, and go as far as its own `await_inputs`.
INLINE void release_successor() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
#else
INLINE void await_inputs() {}
INLINE void release_successor() {}
#endif

template <class To, class From>
INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

INLINE float infinity() { return bit_cast<float>(0x7f800000U); }
INLINE float not_a_number() { return bit_cast<float>(0x7fc00000U); }

/// Drops a float's fraction. What does not fit 64 bits saturates, and NaN becomes 0.
template <class T>
INLINE int64 to_integer(T x) {
  if constexpr (T(0.5) != T(0)) {
    if (x >= T(0x1p63)) return x >= T(0x1p64) ? -1 : int64(uint64(x));
    return x != x ? 0 : int64(x);
  } else {
    return int64(x);
  }
}

struct Bool {
  using Bits = uint8;
  using Number = bool;
  static INLINE Number decode(Bits bits) { return bits != 0; }
  static INLINE Bits encode(Number x) { return x; }
};

template <class Stored, class Wide, int kWidth = 8 * sizeof(Stored)>
struct Integer {
  using Bits = Stored;
  using Number = Wide;
  static constexpr int kSpare = 8 * sizeof(Wide) - kWidth;
  static INLINE Number decode(Bits bits) { return Wide(uint64(bits) << kSpare) >> kSpare; }
  static INLINE Bits encode(Number x) { return Bits(x); }
};

using Int2 = Integer<uint8, int32, 2>;
using Int4 = Integer<uint8, int32, 4>;
using Int8 = Integer<uint8, int32>;
using Int16 = Integer<uint16, int32>;
using Int32 = Integer<uint32, int32>;
using Int64 = Integer<uint64, int64>;
using UInt2 = Integer<uint8, uint32, 2>;
using UInt4 = Integer<uint8, uint32, 4>;
using UInt8 = Integer<uint8, uint32>;
using UInt16 = Integer<uint16, uint32>;
using UInt32 = Integer<uint32, uint32>;
using UInt64 = Integer<uint64, uint64>;

template <class T>
struct Native {
  using Bits = T;
  using Number = T;
  static INLINE Number decode(Bits bits) { return bits; }
  static INLINE Bits encode(Number x) { return x; }
};

using Float32 = Native<float>;
using Float64 = Native<double>;

enum class Specials { Ieee, AllOnesIsNan, NegativeZeroIsNan, None };

/// A narrow float in plain arithmetic. What is too large becomes infinity, or NaN in a type with no
/// infinity, or the largest value in a type with neither.
template <class Stored, int kExponent, int kMantissa, int kBias, Specials kSpecials>
struct Minifloat {
  using Bits = Stored;
  using Number = float;
  static constexpr uint32 kSign = 1U << (kExponent + kMantissa);
  static constexpr uint32 kUnit = 1U << kMantissa;
  static constexpr bool kIeee = kSpecials == Specials::Ieee;
  static constexpr bool kOneZero = kSpecials == Specials::NegativeZeroIsNan;
  static constexpr uint32 kLargest =
      kSign - 1 - (kIeee ? kUnit : kSpecials == Specials::AllOnesIsNan);
  static constexpr uint32 kNan = kOneZero ? kSign : kSign - 1;

  static INLINE Number decode(Bits bits) {
    const uint32 magnitude = bits & (kSign - 1);
    const int exponent = int(magnitude >> kMantissa);
    const uint32 mantissa = (magnitude & (kUnit - 1)) + (exponent > 0 ? kUnit : 0);
    float size = ldexpf(float(mantissa), (exponent > 0 ? exponent : 1) - kBias - kMantissa);
    if (magnitude > kLargest || (kOneZero && bits == kSign)) size = not_a_number();
    if (kIeee && magnitude == kLargest + 1) size = infinity();
    return (bits & kSign) != 0 ? -size : size;
  }

  static INLINE Bits encode(Number x) {
    const uint32 sign = bit_cast<int32>(x) < 0 ? kSign : 0;
    if (x != x) return Bits(kSpecials == Specials::None ? kSign : sign | kNan);
    // Counted in units of the last place, the mantissa carries into the exponent by itself.
    const int own = int(bit_cast<uint32>(fabsf(x)) >> 23) - 127;
    const int exponent = own > 1 - kBias ? own : 1 - kBias;
    const float magnitude =
        rintf(ldexpf(fabsf(x), kMantissa - exponent)) + float((exponent + kBias - 1) << kMantissa);
    if (kOneZero && magnitude == 0) return 0;
    if (magnitude <= float(kLargest)) return Bits(sign | uint32(magnitude));
    return Bits(sign | (kIeee ? kLargest + 1 : kSpecials == Specials::None ? kLargest : kNan));
  }
};

struct Float4E2M1 : Minifloat<uint8, 2, 1, 1, Specials::None> {
  /// Its bits lie in a float as those of a far smaller number, subnormal ones too.
  static INLINE Number decode(Bits bits) {
    return bit_cast<float>((bits & 8U) << 28 | (bits & 7U) << 22) * 0x1p126F;
  }
};

struct Float8E4M3 : Minifloat<uint8, 4, 3, 7, Specials::AllOnesIsNan> {
#if __CUDA_ARCH__ >= 890
  static INLINE Number decode(Bits bits) {
    float x;
    asm("{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1;"
        "mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; }"
        : "=f"(x)
        : "h"(uint16(bits)));
    return x;
  }

  /// The instruction saturates.
  static INLINE Bits encode(Number x) {
    uint16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return Bits(fabsf(x) <= 464 ? pair : bit_cast<uint32>(x) >> 24 | kNan);
  }
#endif
};

using Float8E4M3Fnuz = Minifloat<uint8, 4, 3, 8, Specials::NegativeZeroIsNan>;
using Float8E5M2 = Minifloat<uint8, 5, 2, 15, Specials::Ieee>;
using Float8E5M2Fnuz = Minifloat<uint8, 5, 2, 16, Specials::NegativeZeroIsNan>;

struct Float8E8M0 {
  using Bits = uint8;
  using Number = float;
  static INLINE Number decode(Bits bits) {
    return bits == 255 ? not_a_number() : ldexpf(1, bits - 127);
  }
  static INLINE Bits encode(Number x) {
    if (!(x > 0) || x == infinity()) return 255;
    return x < 0x1.8p-127F ? 0 : Bits((bit_cast<uint32>(x) + 0x400000) >> 23);
  }
};

#ifdef __CUDA_ARCH__
struct Float16 {
  using Bits = uint16;
  using Number = float;
  static INLINE Number decode(Bits bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static INLINE Bits encode(Number x) {
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
};
#else
using Float16 = Minifloat<uint16, 5, 10, 15, Specials::Ieee>;
#endif

struct BFloat16 {
  using Bits = uint16;
  using Number = float;
  static INLINE Number decode(Bits bits) { return bit_cast<float>(uint32(bits) << 16); }
  static INLINE Bits encode(Number x) {
    const uint32 bits = bit_cast<uint32>(x);
    return x != x ? 0x7fff : Bits((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

/// The nearest value that the element type holds.
template <class Type>
INLINE typename Type::Number rounded(typename Type::Number x) {
  return Type::decode(Type::encode(x));
}

/// Two 16-bit floats in one word, which a GPU converts at once.
template <class Type>
INLINE uint32 encode_pair(float low, float high) {
  return uint32(Type::encode(low)) | uint32(Type::encode(high)) << 16;
}

#if __CUDA_ARCH__ >= 800
template <>
INLINE uint32 encode_pair<Float16>(float low, float high) {
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <>
INLINE uint32 encode_pair<BFloat16>(float low, float high) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

/// Neighbours in memory that move in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Chunk {
  T at[kCount];
};

/// The smaller and the larger of two numbers. Both pass NaN on.
template <class T>
INLINE T smaller(T x, T y) {
  return y < x || y != y ? y : x;
}

template <class T>
INLINE T larger(T x, T y) {
  return y > x || y != y ? y : x;
}

#if __CUDA_ARCH__ >= 800
template <>
INLINE float smaller(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

template <>
INLINE float larger(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
#endif

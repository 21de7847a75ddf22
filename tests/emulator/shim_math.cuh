// CUDA's mathematical functions, on the host's.

#define UNARY(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }

#define BINARY(name)                                                           \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint)
UNARY(sqrt) UNARY(cbrt) UNARY(erf) UNARY(erfc)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(remainder) BINARY(copysign) BINARY(fmin) BINARY(fmax)
BINARY(atan2) BINARY(hypot)
#undef UNARY
#undef BINARY
    // clang-format on

    inline float fmaf(float x, float y, float z) {
  return __builtin_fmaf(x, y, z);
}
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
inline float ldexp(float x, int power) { return __builtin_ldexpf(x, power); }
inline double ldexp(double x, int power) { return __builtin_ldexp(x, power); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

template <class T>
void sincospi(T x, T* sine, T* cosine) {
  constexpr long double kPi = 3.14159265358979323846264338327950288L;
  *sine = __builtin_sinl(kPi * x);
  *cosine = __builtin_cosl(kPi * x);
}

#define isnan __builtin_isnan
#define isinf(x) (__builtin_isinf(x) != 0)
#define isfinite __builtin_isfinite
#define signbit(x) (__builtin_signbit(x) != 0)

#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fmaf_rn fmaf
inline float __fdividef(float x, float y) { return fabs(y) > 0x1p126F ? x * 0 : x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline float __saturatef(float x) { return fmin(fmax(x, 0.0F), 1.0F); }

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ULL * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}

// Like fmin and fmax, these pass over NaN.
template <class T, class U>
auto min(T x, U y) {
  return y < x || x != x ? y : x;
}

template <class T, class U>
auto max(T x, U y) {
  return y > x || x != x ? y : x;
}

template <class T>
T abs(T x) {
  return x <= 0 ? T(0) - x : x;
}

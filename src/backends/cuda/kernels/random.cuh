// The numbers of `ops::Random`.

#pragma once

INLINE uint64 hashed(uint64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

INLINE uint64 random_bits(uint64 key, uint64 place) {
  return hashed(hashed(key) + (place + 1) * 0x9e3779b97f4a7c15);
}

template <class T>
constexpr int kDigits = sizeof(T) == 4 ? 24 : 53;

template <class T>
INLINE T draw_bits(uint64 bits) {
  return T(bits);
}

template <class T>
INLINE T draw_uniform(uint64 bits) {
  return T(bits >> (64 - kDigits<T>)) / T(1ULL << kDigits<T>);
}

template <class T>
INLINE T draw_exponential(uint64 bits) {
  return -log(draw_uniform<T>(bits | 1ULL << (64 - kDigits<T>)));
}

template <class T>
INLINE T draw_normal(uint64 bits) {
  const T angle = T(6.283185307179586) * draw_uniform<T>(hashed(bits));
  return sqrt(2 * draw_exponential<T>(bits)) * cos(angle);
}

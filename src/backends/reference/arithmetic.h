#pragma once

#include <cmath>
#include <concepts>
#include <type_traits>

#include "tensor/elements.h"

// Arithmetic that is defined for all operands: integers wrap, and NaN is passed on.

namespace offramp::reference {

template <Number T>
using Wrapping = std::conditional_t<std::integral<T>, std::uint64_t, T>;

template <Number T>
T plus(T x, T y) {
  return static_cast<T>(static_cast<Wrapping<T>>(x) + static_cast<Wrapping<T>>(y));
}

template <Number T>
T minus(T x, T y) {
  return static_cast<T>(static_cast<Wrapping<T>>(x) - static_cast<Wrapping<T>>(y));
}

template <Number T>
T times(T x, T y) {
  return static_cast<T>(static_cast<Wrapping<T>>(x) * static_cast<Wrapping<T>>(y));
}

template <Number T>
T smaller(T x, T y) {
  return y < x || std::isnan(y) ? y : x;
}

template <Number T>
T larger(T x, T y) {
  return y > x || std::isnan(y) ? y : x;
}

/// The ends of `dtype`'s range, as a T. For floats they are infinite.
template <Number T>
T highest(DType dtype) {
  if constexpr (std::floating_point<T>) {
    return INFINITY;
  } else {
    if (dtype == DType::Bool) return 1;
    return static_cast<T>(~0ULL >> (64 - bit_width(dtype) + (is_signed_integer(dtype) ? 1 : 0)));
  }
}

template <Number T>
T lowest(DType dtype) {
  return is_float(dtype) || is_signed_integer(dtype) ? minus<T>(-1, highest<T>(dtype)) : 0;
}

}  // namespace offramp::reference

#pragma once

#include "offramp/tensor.h"

namespace offramp {

/// How far a tensor is from the one that was expected.
struct Difference {
  /// Infinite if the shapes differ, or if what is not finite on one side is not so on the other.
  double largest = 0;
  double magnitude = 0;  ///< The largest finite one that was expected.
  double typical = 0;    ///< The root of the mean square.

  double relative() const { return largest > 0 ? largest / magnitude : 0; }
};

/// Both are on the host. Their types may differ.
Difference difference(const Tensor& actual, const Tensor& expected);

}  // namespace offramp

#pragma once

#include <array>
#include <vector>

#include "offramp/tensor.h"

namespace offramp::precision {

/// Rows are packed side by side, one in each lane of the processor's vectors.
inline constexpr std::int64_t kLanes = 16;
using Lanes = std::array<float, kLanes>;

/// A layer's weights as rows along its depth, one for each column of its result.
struct Matrix {
  Tensor stored;  ///< [..., depth], or if it is transposed [1, ..., depth, rows].
  bool is_transposed = false;

  std::int64_t depth() const { return stored.shape().end()[is_transposed ? -2 : -1]; }
  std::int64_t rows() const { return stored.element_count() / depth(); }
  Dims shape() const { return is_transposed ? Dims{rows(), depth()} : stored.shape(); }

  /// The rows from `first` on, an entry for each channel. Beyond the last they are 0.
  std::vector<Lanes> strip(std::int64_t first) const;
};

}  // namespace offramp::precision

#pragma once

#include <span>
#include <vector>

#include "offramp/tensor.h"

// Turns the weights of a layer whose input is quantized too into codes and scales.

namespace offramp::precision {

/// Weights as [groups, members, lanes]. The members of one group and lane share a scale.
struct Grouping {
  std::int64_t members = 1;
  std::int64_t lanes = 1;
};

struct Rounded {
  std::vector<float> codes;
  std::vector<float> scales;  ///< [groups, lanes]
};

/// Each scale is a value of `scale_type`.
Rounded round_weights(std::span<const float> weights, Grouping grouping, DType codes,
                      DType scale_type);

}  // namespace offramp::precision

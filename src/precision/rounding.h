#pragma once

#include <span>
#include <vector>

#include "offramp/tensor.h"

// Turns weights into codes and scales.

namespace offramp::precision {

/// The largest positive value.
float largest_code(DType codes);

/// The least value of `dtype` that is positive, and no less than `scale`.
float representable_scale(float scale, DType dtype);

/// Weights as [groups, members, lanes]. The members of one group and lane share a scale. The last
/// group may be short.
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

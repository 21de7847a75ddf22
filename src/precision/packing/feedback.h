#pragma once

#include <span>
#include <vector>

#include "precision/packing/moments.h"

namespace offramp::precision {

/// How the rounding errors of a row's earlier weights are made up for by its later ones, whose
/// inputs go with theirs. That is GPTQ's method, taken a window at a time.
class Feedback {
 public:
  Feedback() = default;

  /// The input is multiplied by `factors`, if there are any.
  Feedback(const Moments& moments, std::span<const float> factors);

  /// The shares of the errors just before it that a weight gains before it is rounded.
  std::span<const float> shares(std::int64_t channel) const {
    if (shares_.empty()) return {};
    return std::span(shares_).subspan(channel * window_, channel % window_);
  }

 private:
  std::int64_t window_ = 1;
  std::vector<float> shares_;  // [channels, window]
};

}  // namespace offramp::precision

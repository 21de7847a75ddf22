#pragma once

#include <vector>

#include "ops/builder.h"

namespace offramp::precision {

/// The second moments of a product's input, which say what an error in each weight costs. The
/// channels are cut into windows, and products are kept only within each.
struct Moments {
  std::int64_t window = 1;
  double rows = 0;
  std::vector<float> sums = {};  ///< [windows, window, window]

  /// The widest whose cost suits a large model.
  static std::int64_t window_for(std::int64_t depth);

  /// Adds nodes that measure `x`. Their results are the arguments of `add`.
  Values probes(Builder& b, const Value* x) const;

  /// Passes over a batch that is not finite.
  void add(const Tensor& its_sums, const Tensor& its_rows);

  /// Each channel's mean square, relative to the others'. Where few rows were seen, it is drawn
  /// towards the usual one. Empty if nothing was.
  std::vector<float> importance() const;
};

}  // namespace offramp::precision

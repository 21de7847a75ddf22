#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace offramp::precision {

/// How often each magnitude was seen, by its bits in float16. Such bins need no range beforehand,
/// so one pass over the samples fills them.
using Histogram = std::span<const std::int64_t>;
inline constexpr std::int64_t kHistogramBins = 1 << 15;

/// A value of the option `calibration_method`: the way to choose where an activation is clipped.
class Clipping {
 public:
  /// Throws OptionError.
  explicit Clipping(std::string_view method);

  bool needs_histogram() const { return kind_ != Kind::MinMax; }

  double range(Histogram histogram, double largest) const;

 private:
  enum class Kind { MinMax, Percentile, Entropy };

  Kind kind_ = Kind::MinMax;
  double percentile_ = 99.99;
};

}  // namespace offramp::precision

#include "tensor/difference.h"

#include <algorithm>
#include <cmath>

#include "tensor/elements.h"

namespace offramp {

Difference difference(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return {INFINITY, 0, INFINITY};
  Difference result;
  const std::vector<double> ours = elements<double>(actual);
  const std::vector<double> theirs = elements<double>(expected);
  for (std::size_t index = 0; index < ours.size(); ++index) {
    const double one = ours[index];
    const double other = theirs[index];
    if (std::isfinite(other)) result.magnitude = std::max(result.magnitude, std::abs(other));
    if (one == other || (std::isnan(one) && std::isnan(other))) continue;
    const double gap = std::isnan(one - other) ? INFINITY : std::abs(one - other);
    result.largest = std::max(result.largest, gap);
    result.typical += gap * gap / static_cast<double>(ours.size());
  }
  result.typical = std::sqrt(result.typical);
  // Beyond 2^53, different integers may be one double.
  const bool is_exact = !is_float(actual.dtype()) && !is_float(expected.dtype());
  if (is_exact && elements<std::int64_t>(actual) != elements<std::int64_t>(expected)) {
    result.largest = std::max(result.largest, 1.0);
  }
  return result;
}

}  // namespace offramp

#include "backends/reference/ordering.h"

#include <bit>
#include <limits>

#include "tensor/elements.h"

namespace offramp::reference {

std::vector<std::int64_t> sort_keys(const Tensor& tensor) {
  using Limits = std::numeric_limits<std::int64_t>;
  if (!is_float(tensor.dtype())) {
    std::vector<std::int64_t> keys = elements<std::int64_t>(tensor);
    if (tensor.dtype() == DType::UInt64) {
      for (std::int64_t& key : keys) key ^= Limits::min();
    }
    return keys;
  }
  std::vector<std::int64_t> keys;
  keys.reserve(tensor.element_count());
  for (const double value : elements<double>(tensor)) {
    // The bits of a float that is not negative rise with its value.
    const auto magnitude = std::bit_cast<std::int64_t>(std::abs(value));
    const std::int64_t key = value < 0 ? -magnitude : magnitude;
    keys.push_back(std::isnan(value) ? Limits::max() : key);
  }
  return keys;
}

}  // namespace offramp::reference

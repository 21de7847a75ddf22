#pragma once

#include <cstdint>
#include <random>

namespace offramp {

/// From the system's entropy. It is never negative.
inline std::int64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::int64_t>()(entropy);
}

}  // namespace offramp

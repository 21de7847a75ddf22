#pragma once

#include <cstdint>

#include "support/error.h"

namespace offramp {

/// `index` counted from the start. Fails if it is out of range.
inline std::int64_t checked_index(std::int64_t index, std::int64_t extent, bool wraps) {
  require(index >= (wraps ? -extent : 0) && index < extent,
          "the index {} is out of range for an extent of {}{}", index, extent,
          wraps || index >= 0 ? "" : ", where none may be negative");
  return index < 0 ? index + extent : index;
}

}  // namespace offramp

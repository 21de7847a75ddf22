#pragma once

#include <span>

#include "tensor/dtype.h"

namespace offramp::cuda::routines {

/// A dense tensor as the lines that run along one of its axes.
struct Lines {
  std::int64_t count = 1;
  std::int64_t length = 0;
  std::int64_t inner = 1;  ///< The distance between a line's elements.

  static Lines along(std::span<const std::int64_t> shape, std::int64_t axis) {
    const std::int64_t inner = element_count(shape.subspan(axis + 1));
    return {element_count(shape.first(axis)) * inner, shape[axis], inner};
  }
};

}  // namespace offramp::cuda::routines

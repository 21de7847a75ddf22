#pragma once

#include "ir/graph.h"
#include "tensor/difference.h"

namespace offramp {

/// A float tensor matches if its largest difference is at most `absolute`, plus `relative` times
/// the largest magnitude expected. Only `absolute` applies to integers, unless they are codes.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  bool has_codes = false;  ///< Whether integers of 8 bits or fewer stand for floats.

  bool allows(const Difference& difference, DType dtype) const;
};

/// What suits the narrowest float type that the graph computes in.
Tolerance default_tolerance(const Graph& graph);

}  // namespace offramp

#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "offramp/tensor.h"

namespace offramp::reference {

/// An integer for each element, in the same order as the elements. The two zeros get one key, and
/// so do all NaNs, which come last. Sorting these needs no copy of the code for each type.
std::vector<std::int64_t> sort_keys(const Tensor& tensor);

}  // namespace offramp::reference

#pragma once

#include <string_view>

#include "ops/builder.h"

namespace offramp::ops {

/// As NumPy's `einsum`, built from matrix products. It takes the operands from left to right.
const Value* einsum(Builder& b, std::string_view equation, const Values& operands);

}  // namespace offramp::ops

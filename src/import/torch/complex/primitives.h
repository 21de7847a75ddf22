#pragma once

#include "ops/builder.h"

namespace offramp::torch {

/// What a node with a complex operand computes. Fails if that is not defined, or not supported.
/// `b` is a `ComplexBuilder`'s.
const Value* apply_to_complex(Builder& b, const Node& node);

}  // namespace offramp::torch

#pragma once

#include "ops/builder.h"

namespace offramp::torch {

/// The tensor that has `values` [count, ...] at `indices` [sparse axes, count], and zeros
/// elsewhere. Values at one place add up. A product by it does not build it
/// (passes/sparse_products.h).
const Value* sparse_tensor(Builder& b, const Shape& shape, const Value* indices,
                           const Value* values);

}  // namespace offramp::torch

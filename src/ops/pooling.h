#pragma once

#include "ops/builder.h"
#include "ops/window.h"

// What is built on the pool operator.

namespace offramp::ops {

/// `window.place` of int64 tensors.
const Value* window_places(Builder& b, const WindowAxis<>& window, const Value* windows,
                           const Value* taps);

/// The shape of the pool's result.
Shape pooled_shape(Builder& b, const Pool& op, const Value* x);

/// For each window, where its first maximum lies in the flattened spatial axes of its channel.
const Value* max_pool_indices(Builder& b, const Pool& op, const Value* x);

/// Zeros of that shape, with each element of `x` where its index lies in the flattened result.
const Value* max_unpool(Builder& b, const Value* x, const Value* indices, const Shape& shape);

/// The p-norm of each window. Only the geometry of `op` counts.
const Value* lp_pool(Builder& b, Pool op, const Value* x, double p);

/// The p-norm of each channel.
const Value* global_lp_pool(Builder& b, const Value* x, double p);

}  // namespace offramp::ops

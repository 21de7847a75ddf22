#pragma once

#include "offramp/tensor.h"

// Host tensors whose elements are all one value, such as an empty cache.

namespace offramp {

/// A host tensor whose pages take no room until they are written.
Tensor zeros(DType dtype, const Dims& shape);

/// A tensor of rank 0 if all the elements have the same bits, and else `tensor` itself.
Tensor without_repeats(const Tensor& tensor);

/// Undoes `without_repeats`. `tensor` has `shape`, or rank 0 and whole bytes.
Tensor with_repeats(const Tensor& tensor, const Dims& shape);

}  // namespace offramp

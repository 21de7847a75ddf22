#pragma once

#include <functional>

#include "backends/tensorrt/helpers.h"

// TensorRT's minima and maxima drop NaN, where the source frameworks pass it on.

namespace offramp::tensorrt {

/// False only if no element can be NaN, whatever the inputs are.
bool may_be_nan(const Value* x);

NetTensor is_nan(Net& net, const NetTensor& x);

/// `result`, but NaN where `x` is.
NetTensor with_nan_of(Net& net, const NetTensor& x, const NetTensor& result);

/// `result`, but NaN where `largest`, which takes the maximum over the same elements of `x`, meets
/// one.
NetTensor with_nan_from(Net& net, const NetTensor& x, const NetTensor& result,
                        const std::function<NetTensor(const NetTensor&)>& largest);

}  // namespace offramp::tensorrt

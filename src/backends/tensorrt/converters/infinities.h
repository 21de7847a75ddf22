#pragma once

#include <functional>

#include "backends/tensorrt/helpers.h"

namespace offramp::tensorrt {

/// TensorRT for RTX splits the factors of a float32 product into parts, which turns an infinite
/// term into NaN. Beyond a first product, infinities of both signs have met and left NaN anyway. In
/// a first one, `multiply` is given the signs of its two factors
/// in float16, infinities and NaN as they are, and says where `result` should be infinite.
NetTensor with_infinite_sums(Net& net, const Node& node, const NetTensor& result,
                             const std::function<NetTensor(const NetTensors&)>& multiply);

}  // namespace offramp::tensorrt

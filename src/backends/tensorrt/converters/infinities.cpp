#include "backends/tensorrt/converters/infinities.h"

#include <algorithm>
#include <cmath>

#include "ops/quantized_layers.h"

namespace offramp::tensorrt {

NetTensor with_infinite_sums(Net& net, const Node& node, const NetTensor& result,
                             const std::function<NetTensor(const NetTensors&)>& multiply) {
  using enum layers::UnaryOperation;
  const auto is_dequantized = [](const Value* x) { return ops::find_dequantized(x).has_value(); };
  if (result.dtype() != DType::Float32 || !net.role().meets_infinities ||
      std::ranges::any_of(node.inputs, is_dequantized)) {
    return result;
  }
  NetTensors signs;
  for (const Value* factor : std::span(node.inputs).first(2)) {
    const NetTensor x = net.tensor(factor);
    const NetTensor is_finite = elementwise(net, Operation::Less, unary(net, Abs, x), INFINITY);
    signs.push_back(cast(net, select(net, is_finite, unary(net, Sign, x), x), DType::Float16));
  }
  const NetTensor sums = cast(net, multiply(signs), DType::Float32);
  const NetTensor is_lost =
      elementwise(net, Operation::And, unary(net, Isinf, sums), unary(net, Isnan, result));
  return select(net, is_lost, sums, result);
}

}  // namespace offramp::tensorrt

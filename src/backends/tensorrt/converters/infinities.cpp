#include "backends/tensorrt/converters/infinities.h"

#include <algorithm>
#include <limits>

#include "ops/quantized_layers.h"

namespace offramp::tensorrt {

NetTensor with_infinite_sums(Net& net, const Node& node, const NetTensor& result,
                             const std::function<NetTensor(const NetTensors&)>& multiply) {
  using enum layers::UnaryOperation;
  const std::span factors = std::span(node.inputs).first(2);
  const auto is_fresh = [&](const Value* x) { return !x->constant && !net.follows_a_product(x); };
  const auto is_dequantized = [](const Value* x) { return ops::find_dequantized(x).has_value(); };
  if (result.dtype() != DType::Float32 || std::ranges::none_of(factors, is_fresh) ||
      std::ranges::any_of(node.inputs, is_dequantized)) {
    return result;
  }
  NetTensors signs;
  for (const Value* factor : factors) {
    const NetTensor x = net.tensor(factor);
    // That leaves next to nothing of a finite number.
    const NetTensor rest = elementwise(net, Operation::Prod, x, std::numeric_limits<float>::min());
    const NetTensor sign = elementwise(net, Operation::Sum, unary(net, Sign, x), rest);
    signs.push_back(cast(net, sign, DType::Float16));
  }
  const NetTensor sums = cast(net, multiply(signs), DType::Float32);
  const NetTensor is_lost =
      elementwise(net, Operation::And, unary(net, Isinf, sums), unary(net, Isnan, result));
  return select(net, is_lost, sums, result);
}

}  // namespace offramp::tensorrt

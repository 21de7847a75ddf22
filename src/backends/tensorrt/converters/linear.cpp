#include "ops/linear.h"

#include <algorithm>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/infinities.h"
#include "backends/tensorrt/converters/quantization.h"
#include "ops/quantized_layers.h"

namespace offramp::tensorrt {
namespace {

// The products of integers may all be stored before they are summed.
constexpr std::int64_t kMaxIntegerDepth = 64;

// Beyond this, expansion by cofactors loses too many digits to cancellation.
constexpr std::int64_t kMaxOrder = 3;

bool is_constant_within(const Size& size, std::int64_t most) {
  return size.is_constant() && size.constant() >= 1 && size.constant() <= most;
}

Support check(const ops::MatMul& /*op*/, const Node& node) {
  const Value* left = node.input(0);
  if (is_float(left->dtype())) return accepted();
  if (is_constant_within(left->shape().back(), kMaxIntegerDepth) && left->rank() < kMaxRank) {
    return accepted();
  }
  return declined("TensorRT has no matmul on {}, and only a small one is spelled out",
                  left->dtype());
}

NetTensor with_axis_at(Net& net, const NetTensor& x, std::int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(net, x, shape);
}

NetTensor multiply(Net& net, const NetTensors& factors) {
  return net.add(layers::MatrixMultiply(), factors, Type{factors[0].dtype(), net.result().shape});
}

bool are_quantized_weights(const Value* x) {
  const std::optional<ops::Dequantized> source = ops::find_dequantized(x);
  return source && ops::are_weights(source->codes());
}

NetTensor multiply_floats(const Node& node, Net& net) {
  const auto arranged = [&](NetTensors factors) {
    if (node.op.as<ops::Linear>()) {
      factors[1] = with_rank(net, transpose(net, factors[1], {1, 0}), factors[0].rank());
    }
    return factors;
  };
  const NetTensors in = arranged({net.input(0), net.input(1)});
  // It expands quantized weights within a product only if nothing lies between.
  if (in[0].dtype() == DType::Float16 && std::ranges::none_of(node.inputs, are_quantized_weights)) {
    // These casts cost nothing. They ask for the sums in float32, which it else holds in float16.
    const NetTensors wide = {cast(net, in[0], DType::Float32), cast(net, in[1], DType::Float32)};
    return cast(net, multiply(net, wide), DType::Float16);
  }
  return with_infinite_sums(net, node, multiply(net, in), [&](const NetTensors& signs) {
    return multiply(net, arranged(signs));
  });
}

NetTensors convert(const ops::MatMul& /*op*/, const Node& node, Net& net) {
  if (const std::optional<NetTensors> wide = widened_operands(node, net)) {
    return {cast(net, multiply(net, *wide), net.result().dtype)};
  }
  if (is_float(net.result().dtype)) return {multiply_floats(node, net)};

  const NetTensors in = {net.input(0), net.input(1)};
  const std::int64_t inner = in[0].rank() - 1;
  const NetTensor left = with_axis_at(net, in[0], inner + 1);
  const NetTensor products =
      elementwise(net, Operation::Prod, left, with_axis_at(net, in[1], inner - 1));
  Type sums = products.type;
  sums.shape[inner] = 1;
  const layers::Reduce layer = {layers::ReduceOperation::Sum, axis_mask({inner})};
  return {reshape(net, net.add(layer, {products}, sums), net.result().shape)};
}

Support check(const ops::Linear& /*op*/, const Node& /*node*/) { return accepted(); }

NetTensors convert(const ops::Linear& /*op*/, const Node& node, Net& net) {
  return {multiply_floats(node, net)};
}

Support check(const ops::Determinant& /*op*/, const Node& node) {
  if (is_constant_within(node.input(0)->shape().back(), kMaxOrder)) return accepted();
  return declined("TensorRT has no determinant, and one is spelled out only up to order {}",
                  kMaxOrder);
}

/// The determinant of the given columns of the last rows.
NetTensor expand_by_cofactors(Net& net, const NetTensor& x, const Axes& columns) {
  Shape starts(x.rank(), 0);
  Shape shape = x.shape();
  starts.end()[-2] = shape.back() - std::ssize(columns);
  shape.end()[-2] = shape.back() = 1;
  NetTensor sum;
  for (std::size_t index = 0; index < columns.size(); ++index) {
    starts.back() = columns[index];
    NetTensor term = slice(net, x, starts, shape, Shape(x.rank(), 1));
    Axes others = columns;
    std::erase(others, columns[index]);
    if (others.empty()) return term;
    term = elementwise(net, Operation::Prod, term, expand_by_cofactors(net, x, others));
    const Operation operation = index % 2 == 0 ? Operation::Sum : Operation::Sub;
    sum = index == 0 ? term : elementwise(net, operation, sum, term);
  }
  return sum;
}

NetTensors convert(const ops::Determinant& /*op*/, const Node& /*node*/, Net& net) {
  const NetTensor x = cast(net, net.input(0), DType::Float32);
  const NetTensor result =
      expand_by_cofactors(net, x, axes_between(0, x.shape().back().constant()));
  return {cast(net, reshape(net, result, net.result().shape), net.result().dtype)};
}

}  // namespace

void add_linear(Converters& table) {
  table.add<ops::MatMul>(check, convert);
  table.add<ops::Linear>(check, convert);
  table.add<ops::Determinant>(check, convert);
}

}  // namespace offramp::tensorrt

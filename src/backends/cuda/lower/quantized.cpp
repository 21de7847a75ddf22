#include "backends/cuda/lower/quantized.h"

#include <algorithm>

#include "backends/cuda/codegen/index.h"
#include "backends/cuda/lower/operators.h"
#include "backends/cuda/lower/packed.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "tensor/elements.h"

namespace offramp::cuda {
namespace {

using ops::Dequantized;

bool is_one_number(const Value* x) { return x->constant && x->rank() == 0; }

float number_in(const Value* x) { return elements<float>(x->constant.value().tensor).at(0); }

std::int64_t channel_axis(const Node& layer) {
  return layer.op.as<ops::Convolution>() ? 1 : layer.output()->rank() - 1;
}

/// `x` times constants, which lie along `axis` if there are several.
const Value* scaled(Builder& b, const Value* x, const std::vector<float>& factors,
                    std::int64_t axis, DType to) {
  Dims shape(x->rank(), 1);
  if (factors.size() > 1) shape[axis] = std::ssize(factors);
  const Value* factor = b.constant(make_tensor(DType::Float32, shape, factors));
  return b.apply(private_op(Scale{to}), {x, factor})[0];
}

Support check_bytes(const Node& layer, const Dequantized& weights) {
  const std::optional<Dequantized> input = ops::find_dequantized(layer.input(0));
  if (!input) return declined("its input is not quantized");
  const DType left = input->codes()->dtype();
  const DType right = weights.codes()->dtype();
  const bool are_integers = right == DType::Int8 && (left == DType::Int8 || left == DType::UInt8);
  if (!are_integers && (left != DType::Float8E4M3 || right != left)) {
    return declined("it does not multiply {} by {}", left, right);
  }
  const std::optional<double> zero = ops::zero_point_of(*input->node);
  if (!is_one_number(input->scale()) || !zero || (!are_integers && zero != 0)) {
    return declined("its input has no one scale and zero point");
  }
  const auto* window = layer.op.as<ops::Convolution>();
  const Shape& shape = layer.input(1)->shape();
  const std::int64_t columns = window != nullptr ? 0 : std::ssize(shape) - 1;
  if (ops::zero_point_of(*weights.node) != 0 || !weights.scale()->constant ||
      (weights.scale()->rank() > 0 && weights.axis() != columns)) {
    return declined("its weights are not symmetric, with a scale for each result or for all");
  }
  // Beyond that, the sum of bytes may not fit 32 bits.
  constexpr std::int64_t kMaxDepth = 1 << 16;
  const Size& channels = layer.input(0)->shape()[channel_axis(layer)];
  if (!channels.is_constant() || product(shape) == 0 ||
      floor_div(product(shape), shape[columns]).constant() > kMaxDepth) {
    return declined("its depth is not a number from 1 to {}", kMaxDepth);
  }
  if (window == nullptr) {
    const bool is_matrix = product(shape) == shape.back() * shape.end()[-2];
    return is_matrix ? accepted() : declined("its weights are several matrices");
  }
  const Window shapes = {{shape.begin() + 2, shape.end()},
                         window->strides,
                         window->dilations,
                         window->pads_before,
                         window->pads_after};
  if (window->groups != 1 || !shapes.suits_the_copy_engine()) {
    return declined("it convolves bytes only in 2-D, with no groups and with a small window");
  }
  return accepted();
}

const Value* with_whole_chunks(Builder& b, const Value* x, std::int64_t axis) {
  Shape after(x->rank(), 0);
  after[axis] = ceil_div(x->shape()[axis], 2 * kChunk) * (2 * kChunk) - x->shape()[axis];
  return after[axis] == 0 ? x : ops::pad(b, x, Shape(x->rank(), 0), after);
}

const Value* multiply_bytes(Builder& b, const Node& layer, const Dequantized& weights,
                            const Copies& copy_of) {
  const Dequantized input = ops::find_dequantized(layer.input(0)).value();
  const Value* x = input.moved(b, copy_of(input.codes()));
  const Value* w = weights.moved(b, copy_of(weights.codes()));
  const double zero = ops::zero_point_of(*input.node).value();
  const std::int64_t axis = channel_axis(layer);
  const auto* window = layer.op.as<ops::Convolution>();
  const Axes depth = window != nullptr ? Axes{1, 2, 3} : Axes{axis - 1};

  // The kernel pads with codes of 0, which stand for 0 only if that is the zero point.
  Op op = layer.op;
  if (window != nullptr && zero != 0) {
    ops::Convolution unpadded = *window;
    const Shape before = {0, 0, window->pads_before[0], window->pads_before[1]};
    const Shape after = {0, 0, window->pads_after[0], window->pads_after[1]};
    if (before != Shape(4, 0) || after != before) {
      x = ops::pad(b, x, before, after, ops::PadMode::Constant, b.scalar(zero, x->dtype()));
    }
    unpadded.pads_before = unpadded.pads_after = {0, 0};
    op = make_op(unpadded);
  }
  const Type type = {is_float(w->dtype()) ? DType::Float32 : DType::Int32, layer.output()->shape()};
  const Values operands = {with_whole_chunks(b, x, axis), with_whole_chunks(b, w, depth[0])};
  const Value* sums = b.graph().add_node({op, operands, {}, b.source()}, {type}).output();
  const auto along_channels = [&](const Value* vector) {
    return b.along_axis(b.reshape(vector, {type.shape[axis]}), axis, type.rank());
  };
  if (zero != 0) {
    const Value* totals = b.reduce(ops::ReduceKind::Sum, b.cast(w, DType::Int32), depth);
    sums = b.sub(sums, b.mul(along_channels(totals), zero));
  }
  std::vector<float> factors = elements<float>(weights.scale()->constant.value().tensor);
  for (float& factor : factors) factor *= number_in(input.scale());
  const Value* y = scaled(b, sums, factors, axis, layer.output()->dtype());
  return layer.inputs.size() == 3 ? b.add(y, along_channels(copy_of(layer.input(2)))) : y;
}

/// A product by the reciprocal is far closer to the quotient than 16 bits can show.
bool is_plain_scaling(const Node& node, DType codes) {
  return (codes == DType::Int8 || codes == DType::UInt8 || codes == DType::Float8E4M3) &&
         ops::zero_point_of(node) == 0 && is_half(node.input(1)->dtype()) &&
         is_one_number(node.input(1)) && number_in(node.input(1)) > 0 && !node.input(0)->constant;
}

/// A vector that the input was multiplied by, to smooth it, joins the scale.
const Value* encode(Builder& b, const Node& node, const Copies& copy_of) {
  const Value* x = node.input(0);
  std::vector<float> factors = {1};
  if (const auto* op = produced_by<ops::Binary>(x); op && op->kind == ops::BinaryKind::Mul) {
    const Value* vector = x->producer->input(1);
    if (vector->constant && x->rank() > 0 && x->producer->input(0)->shape() == x->shape() &&
        product(vector->shape()) == vector->shape().back() && vector->shape().back() != 0) {
      factors = elements<float>(vector->constant->tensor);
      x = x->producer->input(0);
    }
  }
  for (float& factor : factors) factor /= number_in(node.input(1));
  return scaled(b, copy_of(x), factors, x->rank() - 1, node.output()->dtype());
}

bool has_blocks(const Dequantized& weights) {
  return weights.node->op.as<ops::Dequantize>()->block_size > 0 && weights.scale()->rank() > 0;
}

}  // namespace

Support check_quantized(const Node& layer, const Target& target) {
  const std::optional<Dequantized> weights = ops::find_quantized_weights(layer);
  if (!weights) return declined("its weights are not quantized");
  Support packed = check_packed(layer, target);
  if (packed || has_blocks(*weights)) return packed;
  if (layer.output()->dtype() == DType::Float64) return declined("its scales are float64");
  if (!target.multiplies_bytes) return declined("it multiplies bytes only on sm90");
  return check_bytes(layer, *weights);
}

const Value* expand_quantized(Builder& b, const Node& original, const Copies& copy_of,
                              const Target& target) {
  if (const auto* op = original.op.as<ops::Quantize>()) {
    return op->saturate && is_plain_scaling(original, op->to) ? encode(b, original, copy_of)
                                                              : nullptr;
  }
  if (original.op.as<ops::Dequantize>()) {
    if (!is_plain_scaling(original, original.input(0)->dtype())) return nullptr;
    return scaled(b, copy_of(original.input(0)), {number_in(original.input(1))}, 0,
                  original.output()->dtype());
  }
  const std::optional<Dequantized> weights = ops::find_quantized_weights(original);
  if (!weights || check_packed(original, target) || !check_quantized(original, target)) {
    return nullptr;
  }
  return multiply_bytes(b, original, *weights, copy_of);
}

}  // namespace offramp::cuda

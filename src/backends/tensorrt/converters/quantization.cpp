#include "backends/tensorrt/converters/quantization.h"

#include <algorithm>
#include <cmath>

#include "backends/tensorrt/converters.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "tensor/elements.h"

// What is declined here is decomposed, and its parts mostly stay on TensorRT as float arithmetic.

namespace offramp::tensorrt {
namespace {

bool is_constant_and_all(const Value* x, bool (*test)(float)) {
  return x->constant && std::ranges::all_of(elements<float>(x->constant->tensor), test);
}

Support check_blocks(const Value* x, DType dtype, std::int64_t axis, std::int64_t block_size) {
  if (bit_width(dtype) != 4 || x->rank() != 2) {
    return declined("TensorRT takes blocks only in a matrix of int4 or float4");
  }
  if (is_float(dtype) ? block_size != 16 : block_size != 64 && block_size != 128) {
    return declined("the block size is {}, and not {}", block_size,
                    is_float(dtype) ? "16" : "64 or 128");
  }
  if (x->shape()[axis].constant() % block_size != 0) return declined("the last block is short");
  return accepted();
}

Support check_scheme(const Node& node, DType dtype, std::int64_t axis, std::int64_t block_size) {
  const Value* x = node.input(0);
  const Value* scale = node.input(1);
  if (dtype == DType::Float4E2M1) {
    if (!x->constant || scale->rank() == 0 || block_size == 0) {
      return declined("TensorRT takes float4 only as weights in blocks");
    }
  } else if (dtype != DType::Int8 && dtype != DType::Float8E4M3 && dtype != DType::Int4) {
    return declined("TensorRT quantizes to int8, int4 and float8_e4m3fn, not to {}", dtype);
  }
  if (x->rank() == 0) return declined("TensorRT does not quantize a scalar");
  if (!is_constant_and_all(scale, [](float s) { return s > 0 && std::isfinite(s); })) {
    return declined("the scale is not known to be positive");
  }
  if (node.inputs.size() == 3 &&
      !is_constant_and_all(node.input(2), [](float z) { return z == 0; })) {
    return declined("the zero point is not known to be 0, and TensorRT takes no other");
  }
  if (dtype != DType::Int4 && scale->rank() == 0) return accepted();

  if (!ops::are_weights(x))
    return declined("TensorRT takes int4 or several scales only for weights");
  if (dtype == DType::Int4 && product(x->shape()).constant() % 2 != 0) {
    return declined("TensorRT needs an even number of int4 elements");
  }
  return scale->rank() > 0 && block_size > 0 ? check_blocks(x, dtype, axis, block_size)
                                             : accepted();
}

Support check(const ops::Quantize& op, const Node& node) {
  if (is_float(op.to) && !op.saturate) return declined("TensorRT always saturates");
  return check_scheme(node, op.to, op.axis, op.block_size);
}

NetTensors convert(const ops::Quantize& op, const Node& /*node*/, Net& net) {
  return {net.add(layers::Quantize{op.to, op.axis}, {net.input(0), net.input(1)}, net.result())};
}

Support check(const ops::Dequantize& op, const Node& node) {
  return check_scheme(node, node.input(0)->dtype(), op.axis, op.block_size);
}

NetTensors convert(const ops::Dequantize& op, const Node& /*node*/, Net& net) {
  const layers::Dequantize layer = {net.result().dtype, op.axis};
  return {net.add(layer, {net.input(0), net.input(1)}, net.result())};
}

}  // namespace

// Declined, the weights are dequantized while compiling, and the convolution runs in floats.
Support check_for_rtx(const Node& node) {
  const bool quantizes = node.op.as<ops::Quantize>() != nullptr;
  if (!quantizes && !node.op.as<ops::Dequantize>()) return accepted();
  const Value* codes = quantizes ? node.output() : node.input(0);
  if (codes->rank() <= 2 || !ops::are_weights(codes)) return accepted();
  if (codes->dtype() == DType::Int8) return declined("TensorRT for RTX has no int8 convolution");
  if (codes->dtype() == DType::Float8E4M3 && node.input(1)->dtype() == DType::Float16) {
    return declined("TensorRT for RTX might hold the unscaled sums of a convolution in float16");
  }
  return accepted();
}

std::optional<NetTensors> widened_operands(const Node& product, Net& net) {
  const auto is_dequantized = [](const Value* x) { return ops::find_dequantized(x).has_value(); };
  if (product.output()->dtype() != DType::Float16 ||
      !std::ranges::all_of(product.inputs, is_dequantized)) {
    return std::nullopt;
  }
  NetTensors operands;
  for (const Value* input : product.inputs) {
    const ops::Dequantized source = ops::find_dequantized(input).value();
    const Tensor scale = converted(source.scale()->constant.value().tensor, DType::Float32);
    const layers::Dequantize layer = {DType::Float32, source.node->op.as<ops::Dequantize>()->axis};
    NetTensor x = net.add(layer, {net.tensor(source.codes()), net.constant(scale)},
                          Type{DType::Float32, source.codes()->shape()});
    for (const Node* move : source.moves) {
      const auto* op = move->op.as<ops::Transpose>();
      x = op != nullptr ? transpose(net, x, op->order) : reshape(net, x, move->output()->shape());
    }
    operands.push_back(x);
  }
  return operands;
}

void add_quantization(Converters& table) {
  table.add<ops::Quantize>(check, convert, Converters::Takes::StorageTypes);
  table.add<ops::Dequantize>(check, convert, Converters::Takes::StorageTypes);
}

}  // namespace offramp::tensorrt

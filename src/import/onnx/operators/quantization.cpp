#include "ops/quantization.h"

#include <algorithm>

#include "import/onnx/importers.h"
#include "import/onnx/operators/quantization.h"
#include "import/onnx/operators/window.h"
#include "ops/activation.h"
#include "ops/casts.h"
#include "ops/linear.h"

namespace offramp::onnx {
namespace {

using ops::ReduceKind;

/// Exporters give the parameters of a whole tensor as a vector of one, too.
const Value* collapsed(Builder& b, const Value* parameter) {
  return parameter->shape() == Shape{1} ? b.reshape(parameter, {}) : parameter;
}

/// The operands of `Quantize` or `Dequantize`, with the scale in the type `dtype`.
Values with_parameters(Builder& b, const Value* x, const Value* scale, const Value* zero,
                       DType dtype) {
  Values operands = {x, collapsed(b, b.cast(scale, dtype))};
  if (zero != nullptr) operands.push_back(zero);
  return operands;
}

template <class Op>
void read_granularity(Op& op, Site& node, const Values& operands) {
  const std::int64_t axis = node.integer("axis", 1);
  const std::int64_t block_size = node.integer("block_size", 0);
  if (operands[1]->rank() == 0) return;
  op.axis = to_axis(axis, operands[0]->rank());
  op.block_size = block_size;
}

DType type_attribute(Site& node, const std::string& name, DType fallback) {
  const std::int64_t code = node.integer(name, 0);
  return code != 0 ? to_dtype(code) : fallback;
}

DType arithmetic_type(const Value* scale) {
  const DType dtype = scale->dtype();
  return is_float(dtype) && bit_width(dtype) >= 16 ? dtype : DType::Float32;
}

const Value* quantize_linear(Builder& b, Site& node) {
  const Value* zero = node.optional_input(2);
  const DType precision = type_attribute(node, "precision", arithmetic_type(node.input(1)));
  const Values operands =
      with_parameters(b, b.cast(node.input(0), precision), node.input(1), zero, precision);
  ops::Quantize op;
  op.to = type_attribute(node, "output_dtype", zero != nullptr ? zero->dtype() : DType::UInt8);
  op.saturate = node.flag("saturate", true);
  read_granularity(op, node, operands);
  return b.call(op, operands);
}

const Value* dequantize_linear(Builder& b, Site& node) {
  const Value* scale = node.input(1);
  const DType result = type_attribute(node, "output_dtype", arithmetic_type(scale));
  // A small scale might not survive in the result's type.
  const DType dtype = ops::wider_float(result, arithmetic_type(scale));
  const Values operands = with_parameters(b, node.input(0), scale, node.optional_input(2), dtype);
  ops::Dequantize op;
  read_granularity(op, node, operands);
  return b.cast(b.call(op, operands), result);
}

Values dynamic_quantize_linear(Builder& b, Site& node) {
  return dynamically_quantized(b, node.input(0));
}

/// A parameter that stretches to `x`. A vector lies along `axis`.
const Value* spread(Builder& b, const Value* parameter, const Value* x, std::int64_t axis) {
  parameter = collapsed(b, parameter);
  if (parameter->rank() == 1) return b.along_axis(parameter, to_axis(axis, x->rank()), x->rank());
  return b.with_rank(parameter, x->rank());
}

/// The zero point of bytes, which may be null, as it stretches to them.
const Value* zero_point(Builder& b, const Value* x, const Value* zero, std::int64_t axis) {
  require(x->dtype() == DType::Int8 || x->dtype() == DType::UInt8,
          "its operands must hold int8 or uint8, but one is {}", x->type);
  if (zero == nullptr) return b.full(Shape(x->rank(), 1), 0, x->dtype());
  require(zero->dtype() == x->dtype(), "the zero point {} does not fit {}", zero->type, x->type);
  return spread(b, zero, x, axis);
}

/// Bytes less their zero point, as int32.
const Value* centred(Builder& b, const Value* x, const Value* zero, std::int64_t axis) {
  const Value* offset = b.cast(zero_point(b, x, zero, axis), DType::Int32);
  return b.reshape(b.sub(b.cast(x, DType::Int32), offset), x->shape());
}

const Value* matmul_integer(Builder& b, Site& node) {
  const Value* left = node.input(0);
  const Value* right = node.input(1);
  if (left->rank() < 2 || right->rank() < 2) {
    return b.matmul(centred(b, left, node.optional_input(2), -2),
                    centred(b, right, node.optional_input(3), -1));
  }
  Values operands = {left, right, zero_point(b, left, node.optional_input(2), -2),
                     zero_point(b, right, node.optional_input(3), -1)};
  for (const Value*& x : operands) x = b.with_rank(x, std::max(left->rank(), right->rank()));
  return b.call(ops::ByteMatMul(), operands);
}

const Value* conv_integer(Builder& b, Site& node) {
  const Value* x = centred(b, node.input(0), node.optional_input(2), 1);
  const Value* weights = centred(b, node.input(1), node.optional_input(3), 0);
  return ops::byte_convolution(b, read_convolution(b, node, x, weights), x, weights);
}

// The QLinear operators become float ones between `Dequantize` and `Quantize`, which is the form
// from which back ends make 8-bit kernels.

/// The input at `first`, by the scale and the zero point that follow it.
const Value* dequantized(Builder& b, const Site& node, std::size_t first, std::int64_t axis) {
  return onnx::dequantized(b, node.input(first), node.input(first + 1),
                           node.optional_input(first + 2), axis);
}

/// By the scale at `first` and the zero point after it. With none, the codes are like input 0's.
const Value* requantized(Builder& b, const Site& node, const Value* y, std::size_t first) {
  const Value* zero = node.optional_input(first + 1);
  const Values in = with_parameters(b, y, node.input(first), zero, DType::Float32);
  require(in[1]->rank() == 0, "the result must have one scale, but has {}", in[1]->type);
  return b.call(ops::Quantize{.to = (zero != nullptr ? zero : node.input(0))->dtype()}, in);
}

const Value* qlinear_matmul(Builder& b, Site& node) {
  const Value* left = dequantized(b, node, 0, -2);
  return requantized(b, node, b.matmul(left, dequantized(b, node, 3, -1)), 6);
}

/// `layer` takes the dequantized input 0, with its channels first, and gives floats.
const Value* quantized_image_layer(Builder& b, Site& node, std::size_t result_scale,
                                   const std::function<const Value*(const Value*)>& layer) {
  const auto on_codes = [&](const Value* codes) {
    const Value* x = onnx::dequantized(b, codes, node.input(1), node.optional_input(2), 1);
    return requantized(b, node, layer(x), result_scale);
  };
  return node.flag("channels_last") ? with_channels_first(b, node.input(0), on_codes)
                                    : on_codes(node.input(0));
}

const Value* qlinear_conv(Builder& b, Site& node) {
  return quantized_image_layer(b, node, 6, [&](const Value* x) {
    Values in = {x, dequantized(b, node, 3, 0)};
    if (const Value* bias = node.optional_input(8)) {
      const Value* scale = b.mul(node.input(1), node.input(4));
      in.push_back(b.mul(b.cast(bias, DType::Float32), scale));
    }
    return b.call(read_convolution(b, node, in[0], in[1]), in);
  });
}

// ONNX Runtime's quantizer and optimizer also write these operators of their own.

/// ONNX's `op`, on `count` operands that each come with their scale and zero point.
auto qlinear(std::string op, std::size_t count) {
  return [op = std::move(op), count](Builder& b, Site& node) {
    Values operands;
    while (operands.size() < count)
      operands.push_back(dequantized(b, node, 3 * operands.size(), 1));
    return requantized(b, node, node.apply_as(op, operands), 3 * count);
  };
}

auto qlinear_pool(std::string op) {
  return [op = std::move(op)](Builder& b, Site& node) {
    return quantized_image_layer(b, node, 3,
                                 [&](const Value* x) { return node.apply_as(op, {x}); });
  };
}

const Value* qlinear_softmax(Builder& b, Site& node) {
  const Value* x = dequantized(b, node, 0, 1);
  const std::int64_t axis = to_axis(node.integer("axis", -1), x->rank());
  if (node.get<std::int64_t>("opset") >= 13 || axis == x->rank() - 1) {
    return requantized(b, node, b.call(ops::Softmax{axis}, {x}), 3);
  }
  const std::span shape = x->shape();
  const Value* rows = b.reshape(x, {product(shape.first(axis)), product(shape.subspan(axis))});
  return requantized(b, node, b.reshape(b.call(ops::Softmax{1}, {rows}), x->shape()), 3);
}

const Value* qlinear_concat(Builder& b, Site& node) {
  Values parts;
  for (std::size_t first = 2; first < node.input_count(); first += 3) {
    parts.push_back(dequantized(b, node, first, 1));
  }
  require(node.optional_input(1) != nullptr, "the result's zero point is missing");
  return requantized(b, node, node.apply_as("Concat", parts), 0);
}

const Value* qlinear_where(Builder& b, Site& node) {
  const Values operands = {node.input(0), dequantized(b, node, 1, 1), dequantized(b, node, 4, 1)};
  require(node.optional_input(8) != nullptr, "the result's zero point is missing");
  return requantized(b, node, node.apply_as("Where", operands), 7);
}

const Value* quantized_gemm(Builder& b, Site& node) {
  Values in = {dequantized(b, node, 0, 0), dequantized(b, node, 3, node.flag("transB") ? 0 : 1)};
  if (const Value* bias = node.optional_input(6)) {
    const Value* scale = b.mul(b.mul(node.input(1), node.input(4)), node.real("alpha", 1));
    in.push_back(b.mul(b.cast(bias, DType::Float32), scale));
  }
  const Value* y = node.apply_as("Gemm", in);
  return node.optional_input(7) != nullptr ? requantized(b, node, y, 7) : y;
}

/// The sums of a MatMulInteger as floats of the scales' type. The bias may be null.
const Value* rescaled(Builder& b, const Value* sums, const Value* left_scale,
                      const Value* right_scale, const Value* bias) {
  const Value* scale = b.mul(b.widen(left_scale), b.widen(right_scale));
  const Value* y = b.cast(b.mul(b.cast(sums, DType::Float32), scale), right_scale->dtype());
  return b.reshape(bias != nullptr ? b.add(y, bias) : y, sums->shape());
}

const Value* matmul_integer_to_float(Builder& b, Site& node) {
  const Value* sums =
      node.apply_as("MatMulInteger",
                    {node.input(0), node.input(1), node.optional_input(4), node.optional_input(5)});
  return rescaled(b, sums, node.input(2), node.input(3), node.optional_input(6));
}

const Value* dynamic_quantize_matmul(Builder& b, Site& node) {
  const Values left = dynamic_quantize_linear(b, node);
  const Value* sums =
      node.apply_as("MatMulInteger", {left[0], node.input(1), left[2], node.optional_input(3)});
  return rescaled(b, sums, left[1], node.input(2), node.optional_input(4));
}

}  // namespace

const Value* dequantized(Builder& b, const Value* codes, const Value* scale, const Value* zero,
                         std::int64_t axis) {
  const Values in = with_parameters(b, codes, scale, zero, DType::Float32);
  if (in[1]->rank() <= 1) {
    return b.call(ops::Dequantize{.axis = in[1]->rank() == 1 ? to_axis(axis, codes->rank()) : 0},
                  in);
  }
  const Value* real = b.cast(codes, DType::Float32);
  return b.mul(in.size() > 2 ? b.sub(real, b.cast(in[2], DType::Float32)) : real, in[1]);
}

Values dynamically_quantized(Builder& b, const Value* x) {
  constexpr double kSteps = 255;
  const auto extreme = [&](ReduceKind kind) {
    return b.reshape(b.reduce(kind, x, axes_between(0, x->rank())), {});
  };
  const Value* low = b.min(extreme(ReduceKind::Min), 0);
  const Value* range = b.sub(b.max(extreme(ReduceKind::Max), 0), low);
  const Value* is_flat = b.equal(range, 0);
  const Value* scale = b.select(is_flat, 1, b.div(range, kSteps));
  const ops::Quantize op = {.to = DType::UInt8};
  const Value* zero = b.call(op, {b.sub(0, low), scale});
  return {b.call(op, {x, scale, zero}), scale, zero};
}

const Value* with_channels_first(Builder& b, const Value* x,
                                 const std::function<const Value*(const Value*)>& layer) {
  require(x->rank() > 2, "{} is not an image", x->type);
  Axes forth = axes_between(0, x->rank());
  Axes back = forth;
  std::rotate(forth.begin() + 1, forth.end() - 1, forth.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return b.transpose(layer(b.transpose(x, forth)), back);
}

void add_quantization(Importers& table) {
  table.add("ConvInteger", conv_integer);
  table.add("DequantizeLinear", dequantize_linear);
  table.add("DynamicQuantizeLinear", dynamic_quantize_linear);
  table.add("MatMulInteger", matmul_integer);
  table.add("QLinearConv", qlinear_conv);
  table.add("QLinearMatMul", qlinear_matmul);
  table.add("QuantizeLinear", quantize_linear);
  table.add("com.microsoft.DequantizeLinear", dequantize_linear);
  table.add("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul);
  table.add("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float);
  table.add("com.microsoft.QGemm", quantized_gemm);
  table.add("com.microsoft.QLinearAdd", qlinear("Add", 2));
  table.add("com.microsoft.QLinearAveragePool", qlinear_pool("AveragePool"));
  table.add("com.microsoft.QLinearConcat", qlinear_concat);
  table.add("com.microsoft.QLinearConv", qlinear_conv);
  table.add("com.microsoft.QLinearGlobalAveragePool", qlinear_pool("GlobalAveragePool"));
  table.add("com.microsoft.QLinearLeakyRelu", qlinear("LeakyRelu", 1));
  table.add("com.microsoft.QLinearMul", qlinear("Mul", 2));
  table.add("com.microsoft.QLinearSigmoid", qlinear("Sigmoid", 1));
  table.add("com.microsoft.QLinearSoftmax", qlinear_softmax);
  table.add("com.microsoft.QLinearWhere", qlinear_where);
  table.add("com.microsoft.QuantizeLinear", quantize_linear);
}

}  // namespace offramp::onnx

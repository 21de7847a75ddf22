#include "backends/onednn/byte_layer.h"

#include "backends/onednn/constants.h"
#include "backends/onednn/operators.h"
#include "ir/kinds.h"
#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "ops/window.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

DType codes_of(const Node& quantizer) {
  return (quantizer.op.as<ops::Quantize>() ? quantizer.output() : quantizer.input(0))->dtype();
}

/// Which axis of a product's codes, a matrix, becomes the result's columns.
std::optional<std::int64_t> columns_of(const Node& product, const ops::Dequantized& weights) {
  const Shape& shape = product.input(1)->shape();
  const std::optional<std::int64_t> moved = weights.axis();
  const std::int64_t own = weights.node->op.as<ops::Dequantize>()->axis;
  if (weights.codes()->rank() != 2 || !moved || *moved < std::ssize(shape) - 2 ||
      offramp::product(shape) != shape.back() * shape.end()[-2]) {
    return std::nullopt;
  }
  return *moved == std::ssize(shape) - (product.op.as<ops::Linear>() ? 2 : 1) ? own : 1 - own;
}

}  // namespace

void Setup::scale(int operand, const Node& quantizer, int mask, Plan& plan) {
  const Tensor scales = converted(quantizer.input(1)->constant.value().tensor, DType::Float32);
  attributes.set_scales_mask(operand, scales.element_count() > 1 ? mask : 0);
  arguments[DNNL_ARG_ATTR_SCALES | operand] = plan.constant(scales);
  const double zero_point = operand == DNNL_ARG_WEIGHTS ? 0 : ops::zero_point_of(quantizer).value();
  if (zero_point == 0) return;
  attributes.set_zero_points_mask(operand, 0);
  arguments[DNNL_ARG_ATTR_ZERO_POINTS | operand] =
      plan.constant(make_tensor<double>(DType::Int32, {}, {zero_point}));
}

bool is_uniform(const Node& quantizer) {
  const Value* scale = quantizer.input(1);
  return is_byte(codes_of(quantizer)) && scale->constant && scale->rank() == 0 &&
         ops::zero_point_of(quantizer);
}

std::optional<ByteLayer> ByteLayer::of(const Node& layer) {
  if (!multiplies_bytes() || !is_one_of<ops::Convolution, ops::MatMul, ops::Linear>(layer))
    return std::nullopt;
  const Node* input = layer.input(0)->producer;
  const std::optional<ops::Dequantized> weights = ops::find_dequantized(layer.input(1));
  if (!produced_by<ops::Dequantize>(layer.input(0)) || !is_uniform(*input) || !weights ||
      !Constants::source_of(weights->node->output())) {
    return std::nullopt;
  }
  const ops::Dequantize& op = *weights->node->op.as<ops::Dequantize>();
  const DType codes = weights->codes()->dtype();
  const bool is_symmetric = ops::zero_point_of(*weights->node) == (codes == DType::UInt8 ? 128 : 0);
  if (!is_byte(codes) || !is_symmetric || op.block_size > 0 ||
      product(weights->codes()->shape()) == 0)
    return std::nullopt;

  const bool slides = layer.op.as<ops::Convolution>() != nullptr;
  const std::optional<std::int64_t> columns =
      slides ? std::optional<std::int64_t>(0) : columns_of(layer, *weights);
  if (!columns || (slides && !weights->moves.empty()) ||
      (weights->scale()->rank() > 0 && op.axis != *columns)) {
    return std::nullopt;
  }
  return ByteLayer{input, weights->node, *columns == 1 ? Axes{0, 1} : Axes{1, 0}};
}

void ByteLayer::add_scales(Setup& setup, int columns, Plan& plan) const {
  setup.scale(DNNL_ARG_SRC, *input, 0, plan);
  setup.scale(DNNL_ARG_WEIGHTS, *weights, columns, plan);
}

}  // namespace offramp::onednn

#include "ops/quantized_layers.h"

#include <algorithm>
#include <array>

#include "ir/kinds.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/window.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::ops {

std::optional<double> zero_point_of(const Node& node) {
  if (node.inputs.size() == 2) return 0;
  const std::optional<Constant>& constant = node.input(2)->constant;
  if (!constant) return std::nullopt;
  const std::vector<double> points = elements<double>(constant->tensor);
  const bool is_one = !points.empty() && std::ranges::min(points) == std::ranges::max(points);
  return is_one ? std::optional(points[0]) : std::nullopt;
}

std::optional<std::int64_t> Dequantized::axis() const {
  std::int64_t axis = node->op.as<Dequantize>()->axis;
  for (const Node* move : moves) {
    if (const auto* op = move->op.as<Transpose>()) {
      axis = std::ranges::find(op->order, axis) - op->order.begin();
      continue;
    }
    const Shape& before = move->input(0)->shape();
    const Shape& after = move->output()->shape();
    const std::int64_t added = std::ssize(after) - std::ssize(before);
    if (added < 0 || !std::equal(before.begin(), before.end(), after.begin() + added)) {
      return std::nullopt;
    }
    axis += added;
  }
  return axis;
}

const Value* Dequantized::moved(Builder& b, const Value* given) const {
  for (const Node* move : moves) {
    const Type type = {given->dtype(), move->output()->shape()};
    given = b.graph().add_node({move->op, {given}, {}, b.source()}, {type}).output();
  }
  return given;
}

std::optional<Dequantized> find_dequantized(const Value* x) {
  std::vector<const Node*> moves;
  for (; produced_by<Reshape>(x) || produced_by<Transpose>(x); x = x->producer->input(0)) {
    moves.push_back(x->producer);
  }
  if (!produced_by<Dequantize>(x)) return std::nullopt;
  return Dequantized{x->producer, {moves.rbegin(), moves.rend()}};
}

bool are_weights(const Value* codes) {
  return codes->constant || (produced_by<Quantize>(codes) && codes->producer->input(0)->constant);
}

std::optional<Dequantized> find_quantized_weights(const Node& layer) {
  if (!is_one_of<MatMul, Linear, RoutedLinear, Convolution>(layer)) return std::nullopt;
  std::optional<Dequantized> weights = find_dequantized(layer.input(1));
  return weights && are_weights(weights->codes()) ? weights : std::nullopt;
}

bool holds_scales(DType dtype, const Tensor& scales) {
  if (dtype != DType::Float16) return true;
  const auto [low, high] = std::ranges::minmax(elements<float>(scales));
  const double largest = std::max(-low, high);
  return largest >= 0x1p-17 && largest <= largest_float(dtype);
}

std::optional<PackedWeights> packed_along(const Node& dequantize, std::int64_t depth_axis) {
  using enum DType;
  constexpr std::array kCodes = {Int4, UInt4, Int8, UInt8, Float8E4M3, Float4E2M1};
  const auto& op = *dequantize.op.as<Dequantize>();
  const Value* codes = dequantize.input(0);
  const Value* scales = dequantize.input(1);
  if (!std::ranges::all_of(dequantize.inputs, [](const Value* x) { return !!x->constant; }) ||
      std::ranges::count(kCodes, codes->dtype()) == 0 || codes->rank() < 2 || scales->rank() == 0 ||
      product(codes->shape()) == 0) {
    return std::nullopt;
  }
  const std::int64_t depth = codes->shape()[depth_axis].constant();
  const bool fits = op.block_size > 0 ? op.axis == depth_axis && depth % op.block_size == 0
                                      : op.axis != depth_axis && codes->rank() == 2;
  if (!fits) return std::nullopt;
  return PackedWeights{codes,
                       scales,
                       dequantize.inputs.size() == 3 ? dequantize.input(2) : nullptr,
                       op.block_size > 0 ? op.block_size : depth,
                       depth_axis != codes->rank() - 1,
                       op.levels};
}

std::optional<PackedWeights> find_packed_weights(const Node& layer) {
  const std::optional<Dequantized> weights = find_quantized_weights(layer);
  if (!weights || layer.op.as<Convolution>()) return std::nullopt;
  const std::int64_t rank = weights->codes()->rank();
  if (rank != 2 && (layer.op.as<MatMul>() || !weights->moves.empty())) return std::nullopt;
  // The axis of the scales shows what the moves make of either axis of a matrix.
  const std::optional<std::int64_t> moved = weights->axis();
  const Shape& shape = layer.input(1)->shape();
  const std::int64_t depth_axis = std::ssize(shape) - (layer.op.as<MatMul>() ? 2 : 1);
  if (!moved || (rank == 2 && product(shape) != shape.back() * shape.end()[-2])) {
    return std::nullopt;
  }
  if (weights->moves.empty()) return packed_along(*weights->node, depth_axis);
  if (*moved < std::ssize(shape) - 2) return std::nullopt;
  const std::int64_t own = weights->node->op.as<Dequantize>()->axis;
  return packed_along(*weights->node, *moved == depth_axis ? own : 1 - own);
}

std::optional<PackedWeights> find_packed_table(const Node& node) {
  const auto* op = node.op.as<Gather>();
  if (op == nullptr || op->axis != 0 || node.input(0)->rank() != 2 ||
      !produced_by<Dequantize>(node.input(0))) {
    return std::nullopt;
  }
  return packed_along(*node.input(0)->producer, 1);
}

}  // namespace offramp::ops

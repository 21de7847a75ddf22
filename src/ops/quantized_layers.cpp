#include "ops/quantized_layers.h"

#include <algorithm>

#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/window.h"
#include "tensor/elements.h"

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
  if (!layer.op.as<MatMul>() && !layer.op.as<Convolution>()) return std::nullopt;
  std::optional<Dequantized> weights = find_dequantized(layer.input(1));
  return weights && are_weights(weights->codes()) ? weights : std::nullopt;
}

}  // namespace offramp::ops

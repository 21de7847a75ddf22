#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

const Value* reshape(Builder& builder, const Value* x, const Shape& shape) {
  return builder.reshape(produced_by<ops::Reshape>(x) ? x->producer->input(0) : x, shape);
}

const Value* transpose(Builder& builder, const Value* x, Axes order) {
  if (const auto* earlier = produced_by<ops::Transpose>(x)) {
    for (std::int64_t& axis : order) axis = earlier->order[axis];
    x = x->producer->input(0);
  }
  return builder.transpose(x, order);
}

/// Elementwise operators stretch extents of 1 by themselves, so one broadcast operand can go
/// back to its source if another still has the result's extents.
std::optional<Values> without_broadcasts(Builder& builder, const Node& node) {
  Values inputs = node.inputs;
  for (const Value*& input : inputs) {
    if (!produced_by<ops::Broadcast>(input)) continue;
    const Value* source = input->producer->input(0);
    const auto is_spared = [&](std::int64_t axis) {
      const Size& extent = input->shape()[axis];
      const auto supplies = [&](const Value* const& other) {
        return &other != &input && other->shape()[axis] == extent;
      };
      return source->shape()[axis] == extent ||
             (source->shape()[axis] == 1 && std::ranges::any_of(inputs, supplies));
    };
    if (std::ranges::all_of(axes_between(0, input->rank()), is_spared)) input = source;
  }
  if (inputs == node.inputs) return std::nullopt;
  return builder.apply(node.op, inputs);
}

bool changes_nothing(const Node& node) {
  if (const auto* op = node.op.as<ops::Broadcast>()) return op->shape == node.input(0)->shape();
  if (const auto* op = node.op.as<ops::Cast>()) return op->to == node.input(0)->dtype();
  if (const auto* op = node.op.as<ops::Slice>()) {
    return op->shape == node.input(0)->shape() && op->steps == Shape(op->steps.size(), 1);
  }
  return node.op.as<ops::Concat>() && node.inputs.size() == 1;
}

std::optional<Values> simplify(Builder& builder, const Node& node) {
  if (changes_nothing(node)) return node.inputs;
  if (const auto* op = node.op.as<ops::Reshape>()) {
    return Values{reshape(builder, node.input(0), op->shape)};
  }
  if (const auto* op = node.op.as<ops::Transpose>()) {
    return Values{transpose(builder, node.input(0), op->order)};
  }
  return ops::is_elementwise(node.op) ? without_broadcasts(builder, node) : std::nullopt;
}

}  // namespace

Graph simplify_movement(const Graph& graph) { return rewrite(graph, simplify); }

}  // namespace offramp::passes

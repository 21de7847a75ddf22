#include "backends/cuda/codegen/views.h"

#include <algorithm>

#include "ops/movement.h"

namespace offramp::cuda {
namespace {

Expr axis_name(std::size_t axis) { return Expr::outer(CType::Index, fmt::format("axis{}", axis)); }

Position any_position(const Shape& shape) {
  Position position;
  for (const Size& extent : shape) {
    position.push_back(Index({axis_name(position.size()), extent}));
  }
  return position;
}

std::optional<StridedView> as_view(const Value* base, const Position& position, std::int64_t rank) {
  const Index address = flatten(position, base->shape());
  StridedView view = {base, address.offset(), Shape(rank, 0)};
  for (const auto& [variable, factor] : address.terms()) {
    std::int64_t axis = 0;
    while (axis < rank && variable->name != axis_name(axis)) ++axis;
    if (axis == rank) return std::nullopt;
    view.strides[axis] = factor;
  }
  return view;
}

}  // namespace

Position stretched(Position position, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) position[axis] = 0;
  }
  return position;
}

Position viewed_position(const Node& view, const Position& position, Code& code) {
  const Shape& from = view.input(0)->shape();
  const Shape& to = view.output()->shape();
  if (view.op.as<ops::Reshape>()) return code.unflatten(flatten(position, to), from);
  Position source = position;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (const auto* transpose = view.op.as<ops::Transpose>()) {
      source[transpose->order[axis]] = position[axis];
    } else if (const auto* slice = view.op.as<ops::Slice>()) {
      source[axis] = position[axis] * slice->steps[axis] + slice->starts[axis];
    } else if (!from[axis].is_constant() && from[axis] != to[axis]) {
      const Expr stretches = equal(code.expr(from[axis]), 1);
      source[axis] = code.variable(choose(stretches, 0, code.expr(position[axis])), from[axis]);
    }
  }
  return stretched(source, from);
}

const Value* home_of(const Value* value) {
  while (produced_by<ops::Reshape>(value)) value = value->producer->input(0);
  return value;
}

StridedView dense_view(const Value* value) {
  return as_view(value, any_position(value->shape()), value->rank()).value_or(StridedView());
}

StridedView strided_view(const Value* value, const Symbols& symbols) {
  Code code(symbols);
  StridedView best = dense_view(value);
  Position position = any_position(value->shape());
  for (const Value* base = value; base->producer && base->producer->op.facts().is_view;) {
    position = viewed_position(*base->producer, position, code);
    base = base->producer->input(0);
    best = as_view(base, position, value->rank()).value_or(best);
  }
  return best;
}

}  // namespace offramp::cuda

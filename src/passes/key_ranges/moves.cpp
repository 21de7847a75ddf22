#include "passes/key_ranges/moves.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

/// The axis of `from` that a reshape leaves whole as `axis` of `to`.
std::optional<std::int64_t> axis_before_reshape(const Shape& from, const Shape& to,
                                                std::int64_t axis) {
  const Size after = product(std::span(to).subspan(axis + 1));
  for (std::int64_t own = 0; own < std::ssize(from); ++own) {
    if (from[own] == to[axis] && product(std::span(from).subspan(own + 1)) == after) return own;
  }
  return std::nullopt;
}

std::optional<std::int64_t> axis_before(const Node& node, std::int64_t axis) {
  const Shape& from = node.input(0)->shape();
  const Shape& to = node.output()->shape();
  if (node.op.as<ops::Reshape>()) return axis_before_reshape(from, to, axis);
  if (const auto* op = node.op.as<ops::Transpose>()) return op->order[axis];
  if (node.op.as<ops::Broadcast>() && (from[axis] == 1 || from[axis] == to[axis])) return axis;
  if (const auto* op = node.op.as<ops::Slice>(); op && op->steps[axis] == 1) return axis;
  if (!is_one_of<ops::Gather, ops::GatherNd>(node)) return std::nullopt;
  const Indexing how = node.op.facts().indexing.value();
  const std::int64_t indexed = how.has_coordinates ? node.input(1)->shape().back().constant() : 1;
  const std::int64_t own = axis + std::ssize(from) - std::ssize(to);
  return own >= how.axis + indexed ? std::optional(own) : std::nullopt;
}

/// What a reshape of `from` to `to` makes of a tensor that stretches to `from`. Nothing unless the
/// reshape leaves each axis whole along which that varies.
std::optional<Shape> stretching_after_reshape(const Shape& own, const Shape& from,
                                              const Shape& to) {
  Shape shape(to.size(), 1);
  for (std::int64_t axis = 0; axis < std::ssize(own); ++axis) {
    if (own[axis] == 1) continue;
    const std::optional<std::int64_t> place = axis_before_reshape(to, from, axis);
    if (!place) return std::nullopt;
    shape[*place] = own[axis];
  }
  return shape;
}

}  // namespace

std::optional<RowMove> RowMove::of(const Node& node, std::int64_t axis) {
  const auto from = node.inputs.empty() ? std::nullopt : axis_before(node, axis);
  if (!from) return std::nullopt;
  const auto* slice = node.op.as<ops::Slice>();
  return RowMove{&node, *from, axis, slice != nullptr ? slice->starts[axis] : 0};
}

const Value* RowMove::apply(Builder& b, const Value* column) const {
  const Shape before = column_shape(node->input(0)->shape(), from);
  Shape after = column_shape(node->output()->shape(), to);
  if (product(column->shape()) == 1) return b.reshape(column, Shape(after.size(), 1));
  if (node->op.as<ops::Transpose>()) return b.apply(node->op, {column}).at(0);
  if (node->op.as<ops::Reshape>()) {
    const std::optional<Shape> own = stretching_after_reshape(column->shape(), before, after);
    return own ? b.reshape(column, *own) : b.reshape(b.broadcast(column, before), after);
  }
  if (node->inputs.size() == 2) {
    return b.apply(node->op, {b.broadcast(column, before), node->input(1)}).at(0);
  }
  const auto* slice = node->op.as<ops::Slice>();
  for (std::int64_t axis = 0; axis < column->rank(); ++axis) {
    if (column->shape()[axis] == 1) {
      after[axis] = 1;
    } else if (slice != nullptr) {
      column = b.slice(column, axis, slice->starts[axis], after[axis], slice->steps[axis]);
    }
  }
  return b.broadcast(column, after);
}

Shape column_shape(Shape shape, std::int64_t axis) {
  shape[axis] = 1;
  return shape;
}

bool is_table(const Value* x, std::int64_t axis) {
  return x->constant && bit_width(x->dtype()) >= 8 && product(x->shape()) != 0 &&
         product(std::span(x->shape()).subspan(axis + 1)) == 1;
}

const Value* column_of_table(Builder& b, const Value* table, std::int64_t axis,
                             const Dims& numbers) {
  const Dims shape = evaluate(column_shape(table->shape(), axis));
  return b.graph().add_constant(
      {make_tensor(DType::Int64, shape, numbers), table->constant.value().origin});
}

const Value* plus(Builder& b, const Value* x, const Value* y) {
  if (number_in(y) == 0) return x;
  return number_in(x) == 0 && x->rank() <= y->rank() ? y : b.add(x, y);
}

const Value* minus(Builder& b, const Value* x, const Value* y) {
  return number_in(y) == 0 ? x : b.sub(x, y);
}

}  // namespace offramp::passes

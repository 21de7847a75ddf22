#include "import/torch/operators/subscript.h"

#include <algorithm>

#include "import/torch/operators/operands.h"
#include "ops/selection.h"

namespace offramp::torch {
namespace {

/// The `positions` on each axis, stretched to `shape` and side by side on a new last axis.
const Value* coordinates(Builder& b, Values positions, const Shape& shape) {
  const std::int64_t last = std::ssize(shape);
  for (const Value*& column : positions) column = b.unsqueeze(b.broadcast(column, shape), {last});
  return b.concat(positions, last);
}

}  // namespace

bool is_mask(const Value* index) {
  return index->dtype() == DType::Bool || index->dtype() == DType::UInt8;
}

const Value* mask_along(Builder& b, const Value* mask, const Value* data, std::int64_t axis) {
  require(mask->rank() > 0 && axis + mask->rank() <= data->rank(),
          "the mask {} does not fit {} from axis {} on", mask->type, data->type, axis);
  Shape shape(data->rank(), 1);
  for (const Size& extent : mask->shape()) {
    b.symbols().unify(extent, data->shape()[axis], "the extents of a mask and of what it indexes");
    shape[axis++] = extent;
  }
  return b.reshape(b.cast(mask, DType::Bool), shape);
}

Values nonzero_positions(Builder& b, const Value* x) {
  const Value* found = ops::nonzero(b, at_least_1d(b, x));
  Values columns;
  for (std::int64_t axis = 0; axis < found->shape()[1].constant(); ++axis) {
    columns.push_back(b.squeeze(b.slice(found, 1, axis, 1), {1}));
  }
  return columns;
}

Subscript::Subscript(Builder& b, const Value* data, const Values& indices, bool wraps)
    : b_(b), data_(data), wraps_(wraps) {
  std::int64_t axis = 0;
  std::vector<Shape> shapes;
  for (const Value* index : indices) {
    if (index == nullptr) {
      ++axis;
      continue;
    }
    require(is_mask(index) || is_integer(index->dtype()), "{} cannot be an index", index->type);
    if (is_mask(index)) mask_along(b, index, data, axis);
    for (const Value* positions : is_mask(index) ? nonzero_positions(b, index) : Values{index}) {
      axes_.push_back(axis++);
      positions_.push_back(b.cast(positions, DType::Int64));
      shapes.push_back(positions->shape());
    }
  }
  require(!axes_.empty(), "it needs an index");
  require(axis <= data->rank(), "{} has too few axes for {} indices", data->type, axis);
  index_shape_ = common_shape(b, shapes);
  if (axes_.back() - axes_.front() + 1 == std::ssize(axes_)) place_ = axes_.front();
}

const Value* Subscript::read() const {
  if (axes_.size() == 1) return b_.call(ops::Gather{place_, wraps_}, {data_, positions_[0]});
  const Value* front = b_.transpose(data_, indexed_axes_first());
  const Value* picked =
      b_.call(ops::GatherNd{.wraps = wraps_}, {front, coordinates(b_, positions_, index_shape_)});
  return b_.transpose(picked, inverse_order(index_shape_first()));
}

const Value* Subscript::write(const Value* target, const Value* updates,
                              ops::ScatterKind kind) const {
  const Shape picked = picked_shape();
  const std::int64_t surplus = updates->rank() - std::ssize(picked);
  if (surplus > 0) updates = b_.squeeze(updates, axes_between(0, surplus));
  updates = b_.broadcast(b_.cast(updates, target->dtype()), picked);

  // Coordinates on the axes in front cost less than transposing a whole cache twice.
  if (place_ > 0 && kind == ops::ScatterKind::Replace) {
    const Shape places = joined(extents_between(target, 0, place_), index_shape_);
    Values positions = positions_;
    for (std::int64_t axis = 0; axis < place_; ++axis) {
      const Value* all = b_.along_axis(b_.iota(places[axis]), axis, std::ssize(places));
      positions.insert(positions.begin() + axis, all);
    }
    return b_.call(ops::ScatterNd{kind, wraps_},
                   {target, coordinates(b_, positions, places), updates});
  }
  const Axes order = indexed_axes_first();
  const Values operands = {b_.transpose(target, order), coordinates(b_, positions_, index_shape_),
                           b_.transpose(updates, index_shape_first())};
  return b_.transpose(b_.call(ops::ScatterNd{kind, wraps_}, operands), inverse_order(order));
}

Shape Subscript::picked_shape() const {
  Shape shape;
  for (const std::int64_t axis : indexed_axes_first()) shape.push_back(data_->shape()[axis]);
  shape.erase(shape.begin(), shape.begin() + std::ssize(axes_));
  shape.insert(shape.begin() + place_, index_shape_.begin(), index_shape_.end());
  return shape;
}

Axes Subscript::indexed_axes_first() const {
  Axes order = axes_;
  std::ranges::set_difference(axes_between(0, data_->rank()), axes_, std::back_inserter(order));
  return order;
}

Axes Subscript::index_shape_first() const {
  Axes order = axes_between(0, std::ssize(picked_shape()));
  const auto first = order.begin() + place_;
  std::rotate(order.begin(), first, first + std::ssize(index_shape_));
  return order;
}

}  // namespace offramp::torch

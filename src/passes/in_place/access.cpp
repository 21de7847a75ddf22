#include "passes/in_place/access.h"

#include <algorithm>
#include <numeric>

#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/hazards.h"

namespace offramp::passes {
namespace {

/// Lays `x` along the axes of a tensor of that rank from `first` on.
const Value* from_axis(Builder& b, const Value* x, Shape extents, std::int64_t first,
                       std::int64_t rank) {
  extents.insert(extents.begin(), first, 1);
  extents.resize(rank, 1);
  return b.reshape(x, extents);
}

/// Coordinates are mostly joined from one tensor each, and then need not be joined at all.
const Value* coordinate_of(Builder& b, const Value* indices, std::int64_t column) {
  const std::int64_t last = indices->rank() - 1;
  const auto* joined = produced_by<ops::Concat>(indices);
  const auto is_column = [](const Value* part) { return part->shape().back() == 1; };
  if (joined != nullptr && joined->axis == last &&
      std::ranges::all_of(indices->producer->inputs, is_column)) {
    return indices->producer->input(column);
  }
  return b.slice(indices, last, column, 1);
}

/// Of one axis for `Gather`, and of several for the operators with coordinates.
Access access_by_slices(Builder& b, const Node& node, const Indexing& how, const Strided& data,
                        const Value* indices) {
  Shape listed = indices->shape();
  const std::int64_t depth = how.has_coordinates ? listed.back().constant() : 1;
  if (how.has_coordinates) listed.pop_back();
  // Coordinates have the batch axes themselves.
  const std::int64_t first = how.has_coordinates ? 0 : how.axis;
  const Value* picked = node.inputs.size() > 2 ? node.input(2) : node.output();

  Access access = {{picked->shape(), data.strides, data.offset}};
  Shape& strides = access.view.strides;
  const auto indexed = strides.begin() + how.axis;
  strides.insert(strides.erase(indexed, indexed + depth), listed.size() - (how.axis - first), 0);
  for (std::int64_t column = 0; column < depth; ++column) {
    const Value* values = depth > 1 ? coordinate_of(b, indices, column) : indices;
    access.indices.push_back({from_axis(b, values, listed, first, picked->rank()),
                              data.shape[how.axis + column], data.strides[how.axis + column],
                              how.wraps});
  }
  return access;
}

/// How many of the last axes no index moves, and have their elements side by side.
std::int64_t count_dense_axes(const Access& access) {
  const Strided& view = access.view;
  std::int64_t axis = std::ssize(view.shape);
  const auto is_unmoved = [&](const Access::Index& index) {
    return index.values->shape()[axis - 1] == 1;
  };
  for (std::int64_t run = 1; axis > 0; run *= view.shape[--axis].constant()) {
    const Size& extent = view.shape[axis - 1];
    if (!extent.is_constant() || extent == 0 || (extent != 1 && view.strides[axis - 1] != run) ||
        !std::ranges::all_of(access.indices, is_unmoved)) {
      break;
    }
  }
  return std::ssize(view.shape) - axis;
}

/// The largest divisor of `length` that always divides the size.
std::int64_t common_divisor(std::int64_t length, const Size& size) {
  for (const Size::Term& term : size.terms()) length = std::gcd(length, term.coefficient);
  return std::gcd(length, size.offset());
}

/// The largest divisor of `length` that divides every place at which a run starts.
std::int64_t row_length(const Access& access, std::int64_t outer_axes, std::int64_t length) {
  const Strided& view = access.view;
  length = common_divisor(length, view.offset);
  for (const Access::Index& index : access.indices) length = common_divisor(length, index.stride);
  for (std::int64_t axis = 0; axis < outer_axes; ++axis) {
    if (view.shape[axis] != 1) length = common_divisor(length, view.strides[axis]);
  }
  return length;
}

/// How many elements the most last axes have whose count divides `length`. Never all the axes.
std::int64_t whole_axes_in(const Shape& state, std::int64_t length) {
  const Dims strides = evaluate(Strided::dense(state).strides);
  return *std::ranges::find_if(strides, [&](std::int64_t stride) { return length % stride == 0; });
}

Size divided(const Size& size, std::int64_t divisor) {
  std::vector<Size::Term> terms(size.terms().begin(), size.terms().end());
  for (Size::Term& term : terms) term.coefficient /= divisor;
  return {std::move(terms), size.offset() / divisor};
}

const Value* times(Builder& b, const Value* x, const Size& factor) {
  return factor == 1 ? x : b.mul(x, b.size(factor));
}

}  // namespace

Access access_of(Builder& b, const Node& node, const Strided& data, const Value* indices) {
  const Indexing how = node.op.facts().indexing.value();
  if (how.has_coordinates || node.op.as<ops::Gather>()) {
    return access_by_slices(b, node, how, data, indices);
  }
  Access access = {{indices->shape(), data.strides, data.offset}};
  access.view.strides[how.axis] = 0;
  // One index for a whole row is often stretched along it.
  while (produced_by<ops::Broadcast>(indices)) indices = indices->producer->input(0);
  access.indices.push_back({indices, data.shape[how.axis], data.strides[how.axis], how.wraps});
  return access;
}

Rows rows_of(Builder& b, const Access& access, const Shape& state, RowRules rules) {
  const Strided& view = access.view;
  const std::int64_t outer_axes = std::ssize(view.shape) - count_dense_axes(access);
  const std::int64_t run = product(std::span(view.shape).subspan(outer_axes)).constant();
  std::int64_t length = row_length(access, outer_axes, common_divisor(run, product(state)));
  if (rules.are_whole_axes) length = whole_axes_in(state, length);

  // The rows of one run are the last axis.
  Shape grid(view.shape.begin(), view.shape.begin() + outer_axes);
  grid.emplace_back(run / length);
  const Value* numbers = nullptr;
  const auto add = [&](const Value* term) { numbers = numbers ? b.add(numbers, term) : term; };
  if (view.offset != 0) add(b.size(divided(view.offset, length)));
  for (std::int64_t axis = 0; axis <= outer_axes; ++axis) {
    if (grid[axis] == 1) continue;
    const Size step = axis == outer_axes ? 1 : divided(view.strides[axis], length);
    if (step == 0) continue;
    add(times(b, b.along_axis(b.iota(grid[axis]), axis, outer_axes + 1), step));
  }

  const Value* are_valid = nullptr;
  for (const auto& [values, extent, stride, wraps] : access.indices) {
    const Shape listed(values->shape().begin(), values->shape().begin() + outer_axes);
    const Value* index = b.cast(from_axis(b, values, listed, 0, outer_axes + 1), DType::Int64);
    if (wraps) index = b.select(b.less(index, 0), b.add(index, b.size(extent)), index);
    const Value* is_valid =
        b.binary(ops::BinaryKind::And, b.less(-1, index), b.less(index, b.size(extent)));
    if (rules.checks_indices) {
      index = b.call(ops::Expect{index_complaint({extent}, wraps)}, {index, is_valid});
    } else {
      are_valid = are_valid ? b.binary(ops::BinaryKind::And, are_valid, is_valid) : is_valid;
    }
    add(times(b, index, divided(stride, length)));
  }
  if (numbers == nullptr) numbers = b.size(0);
  if (are_valid != nullptr) numbers = b.select(are_valid, numbers, -1);
  return {b.reshape(b.broadcast(numbers, grid), {product(grid)}), length};
}

const Value* read_rows(Builder& b, const Value* state, const Rows& rows) {
  const Size& count = rows.numbers->shape()[0];
  const Value* numbers = b.reshape(b.max(rows.numbers, 0), {count, 1});
  const Dims strides = evaluate(Strided::dense(state->shape()).strides);
  Values coordinates;
  for (std::size_t axis = 0; axis == 0 || strides[axis - 1] > rows.length; ++axis) {
    const std::int64_t step = strides[axis] / rows.length;
    const Value* place = step == 1 ? numbers : b.div(numbers, b.size(step));
    if (axis > 0) place = b.binary(ops::BinaryKind::Rem, place, b.size(state->shape()[axis]));
    coordinates.push_back(place);
  }
  const Value* read = b.call(ops::GatherNd{.wraps = false}, {state, b.concat(coordinates, 1)});
  return b.reshape(read, {count, rows.length});
}

}  // namespace offramp::passes

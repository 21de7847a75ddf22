#include "passes/in_place/strided.h"

#include <algorithm>
#include <ranges>

#include "ops/movement.h"

namespace offramp::passes {
namespace {

/// The axes that are longer than 1, from the largest stride down. The strides must be fixed.
Axes long_axes(const Strided& view) {
  Axes axes = axes_between(0, std::ssize(view.shape));
  std::erase_if(axes, [&](std::int64_t axis) { return view.shape[axis] == 1; });
  const Dims strides = evaluate(view.strides);
  std::ranges::stable_sort(axes, std::greater(), [&](auto axis) { return strides[axis]; });
  return axes;
}

/// Axes may be split and joined only within a run of them whose elements are evenly spaced.
std::optional<Strided> reshaped(const Strided& view, const Shape& shape) {
  struct Run {
    Size extent;
    Size stride;
  };
  std::vector<Run> runs;  // The innermost first.
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (!runs.empty() && runs.back().extent * runs.back().stride == view.strides[axis]) {
      runs.back().extent = runs.back().extent * view.shape[axis];
    } else {
      runs.push_back({view.shape[axis], view.strides[axis]});
    }
  }
  Strided result = {shape, Shape(shape.size(), 0), view.offset};
  auto run = runs.begin();
  Size covered = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (run == runs.end()) return std::nullopt;
    result.strides[axis] = run->stride * covered;
    covered = covered * shape[axis];
    if (covered != run->extent) continue;
    covered = 1;
    ++run;
  }
  return run == runs.end() ? std::optional(result) : std::nullopt;
}

std::optional<Strided> sliced(const Strided& view, const ops::Slice& op) {
  Strided result = {op.shape, view.strides, view.offset};
  for (std::size_t axis = 0; axis < op.shape.size(); ++axis) {
    if (!op.steps[axis].is_constant() || op.steps[axis].constant() < 1) return std::nullopt;
    result.offset = result.offset + op.starts[axis] * view.strides[axis];
    result.strides[axis] = view.strides[axis] * op.steps[axis];
  }
  return result;
}

/// The slice of a tensor of shape `frame` that has the view's long axes, in their order in memory.
std::optional<ops::Slice> slice_of(const Shape& frame, const Strided& view,
                                   const Symbols& symbols) {
  const Dims strides = evaluate(Strided::dense(frame).strides);
  ops::Slice op = {{}, Shape(frame.size(), 1), Shape(frame.size(), 1)};
  std::int64_t offset = view.offset.constant();
  for (const std::int64_t stride : strides) {
    op.starts.emplace_back(offset / stride);
    offset %= stride;
  }
  std::int64_t previous = -1;
  for (const std::int64_t axis : long_axes(view)) {
    const std::int64_t step = view.strides[axis].constant();
    const auto is_fine_enough = [&](std::int64_t stride) { return stride <= step; };
    const std::int64_t own = std::ranges::find_if(strides, is_fine_enough) - strides.begin();
    if (own <= previous || own == std::ssize(frame) || step % strides[own] != 0) {
      return std::nullopt;
    }
    op.shape[own] = view.shape[axis];
    op.steps[own] = step / strides[own];
    const Size last = op.starts[own] + (op.shape[own] - 1) * op.steps[own];
    if (!symbols.known_at_most(last + 1, frame[own])) return std::nullopt;
    previous = own;
  }
  return op;
}

/// A shape of `count` elements that has an axis for each of the view's strides.
std::optional<Shape> frame_for(const Strided& view, std::int64_t count) {
  Shape frame;
  for (const std::int64_t axis : long_axes(view)) {
    const std::int64_t stride = view.strides[axis].constant();
    if (count % stride != 0) return std::nullopt;
    frame.emplace_back(count / stride);
    count = stride;
  }
  if (count > 1) frame.emplace_back(count);
  return frame;
}

}  // namespace

Strided Strided::dense(const Shape& shape) {
  Strided view = {shape, Shape(shape.size(), 0)};
  Size stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    view.strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return view;
}

std::optional<Strided> Strided::after(const Op& op) const {
  if (const auto* reshape = op.as<ops::Reshape>()) return reshaped(*this, reshape->shape);
  if (const auto* slice = op.as<ops::Slice>()) return sliced(*this, *slice);
  const auto* transpose = op.as<ops::Transpose>();
  if (transpose == nullptr) return std::nullopt;
  return {{permuted(shape, transpose->order), permuted(strides, transpose->order), offset}};
}

Strided Strided::part(const Shape& of_shape, std::int64_t axis, const Size& start) const {
  return {of_shape, strides, offset + start * strides[axis]};
}

bool Strided::is_same_as(const Strided& other, const Symbols& symbols) const {
  const auto is_alike = [&](std::int64_t axis) {
    return symbols.known_equal(shape[axis], other.shape[axis]) &&
           (shape[axis] == 1 || strides[axis] == other.strides[axis]);
  };
  return shape.size() == other.shape.size() && symbols.known_equal(offset, other.offset) &&
         std::ranges::all_of(axes_between(0, std::ssize(shape)), is_alike);
}

bool Strided::fits_in(const Size& count, const Symbols& symbols) const {
  if (!is_static(strides)) return false;
  Size span = 1;
  const Axes axes = long_axes(*this);
  for (const std::int64_t axis : std::views::reverse(axes)) {
    if (!symbols.known_at_most(span, strides[axis])) return false;
    span = span + (shape[axis] - 1) * strides[axis];
  }
  return symbols.known_at_most(0, offset) && symbols.known_at_most(offset + span, count);
}

const Value* slice_for(Builder& b, const Value* state, const Strided& view, bool may_reshape) {
  if (!is_static(state->shape())) {
    const bool is_whole = product(view.shape) == product(state->shape()) &&
                          view.is_same_as(Strided::dense(view.shape), b.symbols());
    return is_whole ? b.reshape(state, view.shape) : nullptr;
  }
  if (!is_static(view.strides)) return nullptr;
  const std::int64_t count = product(state->shape()).constant();
  if (!view.offset.is_constant() || !view.fits_in(count, b.symbols())) return nullptr;
  for (const std::optional<Shape>& frame :
       {std::optional(state->shape()), may_reshape ? frame_for(view, count) : std::nullopt}) {
    const std::optional<ops::Slice> op = frame ? slice_of(*frame, view, b.symbols()) : std::nullopt;
    if (!op) continue;
    const Value* x = b.reshape(state, *frame);
    if (op->shape != *frame) x = b.call(*op, {x});
    const Axes axes = long_axes(view);
    if (!std::ranges::is_sorted(axes)) {
      Axes order = axes_between(0, std::ssize(axes));
      std::ranges::sort(order, {}, [&](std::int64_t place) { return axes[place]; });
      Shape stored;
      for (const std::int64_t axis : axes) stored.push_back(view.shape[axis]);
      x = b.transpose(b.reshape(x, stored), order);
    }
    return b.reshape(x, view.shape);
  }
  return nullptr;
}

}  // namespace offramp::passes

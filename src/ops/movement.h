#pragma once

#include <algorithm>

#include "ir/operands.h"
#include "ops/operators.h"

// Operators that move elements without reading them.

namespace offramp::ops {

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;
  OFFRAMP_FIELDS(shape);

  Facts facts() const { return kView; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    for (const Size& extent : shape) in.at_most(0, extent, "an extent of a reshape");
    const Size before = product(in[0].shape);
    if (const Size after = product(shape); before != after) {
      in.equal(before, after, fmt::format("the element counts of {} and {}", in[0].shape, shape));
    }
    return {{in[0].dtype, shape}};
  }
};

/// Axis i of the result is axis `order[i]` of the operand.
struct Transpose {
  static constexpr std::string_view name = "transpose";
  Axes order;
  OFFRAMP_FIELDS(order);

  Facts facts() const { return kView; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    require(std::ranges::is_permutation(order, axes_between(0, in[0].rank())),
            "{} is not an order of the axes of {}", order, in[0]);
    Type result = {in[0].dtype, {}};
    for (const std::int64_t axis : order) result.shape.push_back(in[0].shape[axis]);
    return {result};
  }
};

/// Repeats along the axes whose extent is 1. Unlike in elementwise operators, an extent that
/// varies may also turn out to be 1.
struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  Shape shape;
  OFFRAMP_FIELDS(shape);

  Facts facts() const { return kView; }
  bool is_batch_axis(std::int64_t /*place*/, std::int64_t /*rank*/) const { return true; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_rank(0, std::ssize(shape));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Size& from = in[0].shape[axis];
      const Size& to = shape[axis];
      in.at_most(0, to, "an extent of a broadcast");
      if (from == 1 || from == to) continue;
      const std::string what =
          fmt::format("the extents on axis {} of {} and {}", axis, in[0].shape, shape);
      if (from.is_constant()) {
        in.equal(from, to, what);
      } else {
        in.equal((from - 1) * (from - to), 0, what);
      }
    }
    return {{in[0].dtype, shape}};
  }
};

/// On each axis, `shape[i]` elements from `starts[i]` on, `steps[i]` apart. All lie in bounds.
struct Slice {
  static constexpr std::string_view name = "slice";
  Shape starts;
  Shape shape;
  Shape steps;
  OFFRAMP_FIELDS(starts, shape, steps);

  Facts facts() const { return kView; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    for (const Shape* field : {&starts, &shape, &steps}) in.expect_rank(0, std::ssize(*field));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      in.at_most(0, shape[axis], "the length of a slice");
      // An empty slice may start anywhere.
      const Size any = in.symbols().simplify(min(shape[axis], 1));
      for (const Size& index : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
        const Size& extent = in[0].shape[axis];
        if (starts[axis] == 0 && steps[axis] == 1) {
          in.at_most(shape[axis], extent, "the end of a slice");
        } else {
          in.at_most(0, any * index, "the bounds of a slice");
          in.at_most(any * (index + 1), extent, "the bounds of a slice");
        }
      }
    }
    return {{in[0].dtype, shape}};
  }
};

struct Concat {
  static constexpr std::string_view name = "concat";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);

  Facts facts() const { return kMovement; }

  Types infer(Operands& in) const {
    in.expect_axis(axis);
    Type result = {in.common_dtype(), in[0].shape};
    for (std::size_t index = 1; index < in.size(); ++index) {
      in.expect_rank(index, result.rank());
      for (std::int64_t other = 0; other < result.rank(); ++other) {
        Size& extent = result.shape[other];
        const Size& next = in[index].shape[other];
        extent = other == axis ? extent + next
                               : in.equal(extent, next, "the other extents of joined tensors");
      }
    }
    return {result};
  }
};

/// `Reflect` does not repeat the element at the edge.
OFFRAMP_ENUM(PadMode, Constant, Edge, Reflect, Wrap);

/// (input), and for `Constant` a value of rank 0. The mode continues the input without end, and
/// the result is a window on that: so a negative amount crops.
struct Pad {
  static constexpr std::string_view name = "pad";
  Shape before;
  Shape after;
  PadMode mode = PadMode::Constant;
  OFFRAMP_FIELDS(before, after, mode);

  Facts facts() const { return kMovement; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const {
    return before[place] == 0 && after[place] == 0;
  }

  Types infer(Operands& in) const {
    in.expect_count(mode == PadMode::Constant ? 2 : 1);
    in.expect_axis(0);
    for (const Shape* field : {&before, &after}) in.expect_rank(0, std::ssize(*field));
    if (mode == PadMode::Constant) in.expect_type(1, {in[0].dtype, {}});
    Type result = in[0];
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      const Size& from = in[0].shape[axis];
      const Size& to = result.shape[axis] = before[axis] + from + after[axis];
      in.at_most(0, to, "a padded extent");
      if (mode != PadMode::Constant)
        in.at_most(min(to, 1), from, "padding with the input's values");
    }
    return {result};
  }
};

using MovementOps = OpList<Reshape, Transpose, Broadcast, Slice, Concat, Pad>;

/// The amounts are given for every axis. `value` has one element, and is zero if it is null.
const Value* pad(Builder& b, const Value* x, const Shape& before, const Shape& after,
                 PadMode mode = PadMode::Constant, const Value* value = nullptr);

/// The whole of `x`, so many times along each axis.
const Value* tile(Builder& b, const Value* x, const Shape& repeats);

/// Consecutive parts, whose lengths must add up to the axis's extent.
Values split(Builder& b, const Value* x, std::int64_t axis, const Shape& lengths);

/// Which varies more slowly along the channels: the place in a block, or the channel.
enum class BlockOrder { BlockFirst, ChannelFirst };

/// Move elements of [batch, channels, height, width] between channels and square blocks.
const Value* depth_to_space(Builder& b, const Value* x, std::int64_t block, BlockOrder order);
const Value* space_to_depth(Builder& b, const Value* x, std::int64_t block, BlockOrder order);

}  // namespace offramp::ops

#pragma once

#include "ir/operands.h"
#include "ops/operators.h"
#include "ops/window_axis.h"

// Operators that slide a window over the spatial axes of [batch, channels, spatial...].

namespace offramp::ops {

/// Checks the fields that all window operators have, one entry to a spatial axis.
template <class Window>
void expect_steps(const Window& op, Operands& in) {
  require(in[0].rank() >= 3, "{} has no spatial axes", in[0]);
  const std::size_t count = in[0].shape.size() - 2;
  require(op.strides.size() == count && op.dilations.size() == count &&
              op.pads_before.size() == count && op.pads_after.size() == count,
          "its strides, dilations and pads do not fit the spatial axes of {}", in[0]);
  for (std::size_t axis = 0; axis < count; ++axis) {
    require(op.strides[axis] > 0 && op.dilations[axis] > 0,
            "strides and dilations must be positive");
  }
}

/// The same for an operator whose padding cannot be negative.
template <class Window>
void expect_window(const Window& op, Operands& in) {
  expect_steps(op, in);
  for (std::size_t axis = 0; axis < op.strides.size(); ++axis) {
    in.at_most(0, op.pads_before[axis], "the padding");
    in.at_most(0, op.pads_after[axis], "the padding");
  }
}

/// A product and a sum for each element of `image` and each of one filter.
inline Flops filter_flops(const Node& node, const Value* image) {
  Shape each = node.input(1)->shape();
  each[0] = 2;
  return flops_over(image->shape(), each);
}

/// (input, weights [out channels, channels / groups, kernel...], optional bias [out channels])
struct Convolution {
  static constexpr std::string_view name = "convolution";
  Dims strides;
  Dims dilations;
  Shape pads_before;
  Shape pads_after;
  std::int64_t groups = 1;
  OFFRAMP_FIELDS(strides, dilations, pads_before, pads_after, groups);

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Weight; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place == 0; }
  Flops flops(const Node& node) const { return filter_flops(node, node.output()); }

  Types infer(Operands& in) const {
    in.expect_count(2, 3);
    expect_window(*this, in);
    in.expect_rank(1, in[0].rank());
    require(in[0].dtype != DType::Bool, "a convolution is not defined on bool");
    const Shape& weights = in[1].shape;
    require(groups > 0, "the number of groups must be positive, but is {}", groups);
    in.equal(in[0].shape[1], weights[1] * groups, "the channels of the input and of the weights");
    in.equal(floor_div(weights[0], groups) * groups, weights[0], "the filters and whole groups");
    if (in.size() == 3) {
      in.expect_rank(2, 1);
      in.equal(in[2].shape[0], weights[0], "the counts of biases and of filters");
    }
    Shape shape = {in[0].shape[0], weights[0]};
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const WindowAxis<> window = window_axis(*this, axis, weights[axis + 2]);
      const Size& extent = in[0].shape[axis + 2];
      in.at_most(1, window.kernel, "the extent of a window");
      in.at_most(0, window.travel(extent), "the room that the input leaves around the kernel");
      shape.push_back(window.count(extent));
    }
    return {{in.common_dtype(), shape}};
  }
};

/// (input, weights [channels, out channels / groups, kernel...], optional bias [out channels])
///
/// The transpose of a convolution, so its padding is cut from the result. Negative padding extends
/// the result with elements that get only the bias.
struct Deconvolution {
  static constexpr std::string_view name = "deconvolution";
  Dims strides;
  Dims dilations;
  Shape pads_before;
  Shape pads_after;
  std::int64_t groups = 1;
  OFFRAMP_FIELDS(strides, dilations, pads_before, pads_after, groups);

  Facts facts() const { return kLayer; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Weight; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place == 0; }
  Flops flops(const Node& node) const { return filter_flops(node, node.input(0)); }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

OFFRAMP_ENUM(PoolKind, Max, Average);

struct Pool {
  static constexpr std::string_view name = "pool";
  PoolKind kind = PoolKind::Max;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Shape pads_before;
  Shape pads_after;
  /// Adds a last window that overhangs the padding, unless it would start beyond the input.
  bool ceil_mode = false;
  /// Whether an average counts the padding. It never counts an overhang.
  bool count_padding = false;
  OFFRAMP_FIELDS(kind, kernel, strides, dilations, pads_before, pads_after, ceil_mode,
                 count_padding);

  std::string label() const { return to_text(kind) + "_pool"; }
  Facts facts() const { return {.suits_16_bits = true}; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place < 2; }
  Flops flops(const Node& node) const {
    return flops_over(node.output()->shape(), to_shape(kernel));
  }

  Types infer(Operands& in) const {
    in.expect_count(1);
    expect_window(*this, in);
    require(kernel.size() == strides.size(), "the kernel {} does not fit {}", kernel, in[0]);
    if (kind == PoolKind::Average) in.expect_float(0);
    Type result = in[0];
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const WindowAxis<> window = window_axis(*this, axis);
      Size& extent = result.shape[axis + 2];
      in.at_most(1, window.kernel, "the extent of a window");
      if (ceil_mode) {
        const Size starts_inside = ceil_div(extent + window.before, window.stride);
        extent =
            in.symbols().simplify(min(window.count(extent + (window.stride - 1)), starts_inside));
      } else {
        extent = window.count(extent);
      }
      in.at_most(1, extent, "the number of windows that fit the input");
    }
    return {result};
  }

  /// The padding after a spatial axis with which plain rounding down gives `result`.
  Size padding_with_overhang(std::size_t axis, const Size& input, const Size& result) const {
    return ceil_mode ? max(window_axis(*this, axis).overhang(input, result), 0) : pads_after[axis];
  }

  Values decompose(Builder& b, const Values& in) const;
};

using WindowOps = OpList<Convolution, Deconvolution, Pool>;

}  // namespace offramp::ops

#include "ops/builder.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace offramp::ops {
namespace {

/// Puts `stride - 1` zeros after each element along an axis.
const Value* spread(Builder& b, const Value* x, std::int64_t axis, std::int64_t stride) {
  if (stride == 1) return x;
  Shape result = x->shape();
  result[axis] = result[axis] * stride;
  const Shape none(x->rank() + 1, 0);
  Shape gaps = none;
  gaps[axis + 1] = stride - 1;
  return b.reshape(pad(b, b.unsqueeze(x, {axis + 1}), none, gaps), result);
}

/// The weights of the convolution that does the same: mirrored, with the channels' roles swapped.
const Value* mirrored(Builder& b, const Value* weights, std::int64_t groups) {
  Shape shape = weights->shape();
  const Size channels = floor_div(shape[0], groups);
  const Size filters = shape[1];
  const Size taps = product(std::span(shape).subspan(2));
  weights = b.swap_axes(b.reshape(weights, {groups, channels, filters, taps}), 1, 2);
  shape[0] = filters * groups;
  shape[1] = channels;
  return b.reshape(b.slice(weights, 3, taps - 1, taps, -1), shape);
}

}  // namespace

Types Deconvolution::infer(Operands& in) const {
  in.expect_count(2, 3);
  in.expect_float(0);
  expect_steps(*this, in);
  in.expect_rank(1, in[0].rank());
  const Shape& weights = in[1].shape;
  require(groups > 0, "the number of groups must be positive, but is {}", groups);
  in.equal(in[0].shape[1], weights[0], "the channels of the input and of the weights");
  in.equal(floor_div(weights[0], groups) * groups, weights[0], "the channels and whole groups");
  Shape shape = {in[0].shape[0], weights[1] * groups};
  if (in.size() == 3) {
    in.expect_rank(2, 1);
    in.equal(in[2].shape[0], shape[1], "the counts of biases and of filters");
  }
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    in.at_most(1, weights[axis + 2], "the extent of a window");
    in.at_most(1, in[0].shape[axis + 2], "the extent of the input");
    shape.push_back(window_axis(*this, axis, weights[axis + 2]).extent(in[0].shape[axis + 2]));
    in.at_most(1, shape.back(), "the extent that the padding leaves of the result");
  }
  return {{in.common_dtype(), shape}};
}

Values Deconvolution::decompose(Builder& b, const Values& in) const {
  Values operands = in;
  Shape before = {0, 0};
  Shape after = {0, 0};
  for (std::int64_t axis = 0; axis < std::ssize(strides); ++axis) {
    const Size margin = window_axis(*this, axis, in[1]->shape()[axis + 2]).span() - 1;
    before.push_back(margin - pads_before[axis]);
    after.push_back(margin - pads_after[axis] - (strides[axis] - 1));
    operands[0] = spread(b, operands[0], axis + 2, strides[axis]);
  }
  operands[0] = pad(b, operands[0], before, after);
  operands[1] = mirrored(b, in[1], groups);
  const Shape none(strides.size(), 0);
  return b.apply(Convolution{Dims(strides.size(), 1), dilations, none, none, groups}, operands);
}

}  // namespace offramp::ops

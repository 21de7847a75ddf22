#include "ops/patches.h"

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/pooling.h"
#include "ops/sampling.h"

namespace offramp::ops {
namespace {

/// Adds each entry of one table to each of another: [a, b] and [c, d] give [a * c, b * d].
const Value* all_sums(Builder& b, const Value* left, const Value* right) {
  const Value* sums = b.add(b.unsqueeze(left, {1, 3}), b.unsqueeze(right, {0, 2}));
  const Shape& shape = sums->shape();
  return b.reshape(sums, {shape[0] * shape[1], shape[2] * shape[3]});
}

/// Of the elements of all windows, those that can fall on each position along one axis.
struct Overlaps {
  const Value* window;
  const Value* tap;
  const Value* valid;

  Overlaps(Builder& b, const Convolution& op, std::size_t axis, const Size& extent,
           const Size& kernel, const Size& windows) {
    const Value* stride = b.size(op.strides[axis]);
    const Value* dilation = b.size(op.dilations[axis]);
    const Value* place = b.add(b.iota(extent), b.size(op.pads_before[axis]));
    const Size depth = ceil_div(window_axis(op, axis, kernel).span(), op.strides[axis]);
    window = b.sub(b.div(place, stride), b.unsqueeze(b.iota(depth), {1}));
    const Value* offset = b.sub(place, b.mul(window, stride));
    tap = b.min(b.div(offset, dilation), b.size(kernel - 1));
    const Value* exists = b.equal(window, b.max(b.min(window, b.size(windows - 1)), 0));
    valid = b.binary(BinaryKind::And, exists, b.equal(b.mul(tap, dilation), offset));
  }
};

/// Where each window's elements lie on one spatial axis: [elements of a window, windows].
const Value* regular_places(Builder& b, const Convolution& op, const Shape& kernel,
                            const Shape& windows, std::int64_t axis) {
  const auto coordinates = [&](const Shape& shape) {
    const Value* line = b.along_axis(b.iota(shape[axis]), axis, std::ssize(shape));
    return b.reshape(b.broadcast(line, shape), {product(shape)});
  };
  const Value* taps = b.unsqueeze(coordinates(kernel), {1});
  return window_places(b, window_axis(op, axis, kernel[axis]), coordinates(windows), taps);
}

void expect_shape(Builder& b, const Value* value, const Shape& shape, std::string_view what) {
  require(value->rank() == std::ssize(shape), "{} must have the shape {}, but is {}", what, shape,
          value->type);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    b.symbols().unify(value->shape()[axis], shape[axis],
                      fmt::format("the extent of {} on axis {} and the one needed", what, axis));
  }
}

}  // namespace

const Value* columns_to_image(Builder& b, const Convolution& geometry, const Value* columns,
                              const Shape& image, const Shape& kernel) {
  require(columns->rank() == 3, "the columns must have rank 3, but are {}", columns->type);
  Shape windows;
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const WindowAxis<> block = window_axis(geometry, axis, kernel[axis]);
    const Size padded = block.before + image[axis] + block.after;
    b.symbols().require({1, Requirement::Relation::AtMost, block.kernel, "the extent of a block"});
    b.symbols().require(
        {block.span(), Requirement::Relation::AtMost, padded, "the span of a block"});
    windows.push_back(block.count(image[axis]));
  }
  const Size& batch = columns->shape()[0];
  const Size channels = floor_div(columns->shape()[1], product(kernel));
  expect_shape(b, columns, {batch, channels * product(kernel), product(windows)}, "the columns");

  // Each position gathers its terms. One that does not exist is a zero after the last column.
  const Size count = product(kernel) * product(windows);
  const Value* nowhere = b.size(count);
  const Value* indices = b.full({1, 1}, 0, DType::Int64);
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const Overlaps overlaps(b, geometry, axis, image[axis], kernel[axis], windows[axis]);
    const Size tap_step = product(std::span(kernel).subspan(axis + 1)) * product(windows);
    const Size window_step = product(std::span(windows).subspan(axis + 1));
    const Value* part =
        b.add(b.mul(overlaps.tap, b.size(tap_step)), b.mul(overlaps.window, b.size(window_step)));
    indices = b.min(all_sums(b, indices, b.select(overlaps.valid, part, nowhere)), nowhere);
  }
  const DType dtype = columns->dtype();
  const Value* table = b.reshape(columns, {batch, channels, count});
  table = pad(b, table, {0, 0, 0}, {0, 0, 1});
  const ReduceKind sum = dtype == DType::Bool ? ReduceKind::Max : ReduceKind::Sum;
  Shape result = {batch, channels};
  result.insert(result.end(), image.begin(), image.end());
  return b.reshape(b.reduce(sum, b.call(Gather{2}, {table, indices}), {2}), result);
}

const Value* DeformableConvolution::build(Builder& b) const {
  Types types = {input->type, weights->type};
  if (bias != nullptr) types.push_back(bias->type);
  const Bodies none;
  Operands operands(types, none, b.symbols());
  operands.expect_float(0);
  const Shape result = geometry.infer(operands)[0].shape;
  require(offset_groups > 0, "the number of offset groups cannot be {}", offset_groups);

  const Shape kernel(weights->shape().begin() + 2, weights->shape().end());
  const Shape windows(result.begin() + 2, result.end());
  const std::int64_t count = std::ssize(kernel);
  const Size taps = product(kernel);
  const Size places = product(windows);
  const Size& batch = result[0];
  const Size channels = weights->shape()[1] * geometry.groups;
  const Size images = batch * offset_groups;
  const auto with_channels = [&](const Size& extent) {
    Shape shape = result;
    shape[1] = extent;
    return shape;
  };
  expect_shape(b, offsets, with_channels(taps * offset_groups * count), "the offsets");

  // Each offset group is sampled as an image of its own, on a grid of [taps, places].
  const Value* x = b.widen(input);
  const DType real = x->dtype();
  const Value* shifts = b.reshape(b.cast(offsets, real), {images, taps, count, places});
  Values coordinates;
  for (std::int64_t axis = count - 1; axis >= 0; --axis) {
    const Value* regular = b.cast(regular_places(b, geometry, kernel, windows, axis), real);
    const Value* at = b.add(b.squeeze(b.slice(shifts, 2, axis, 1), {2}), regular);
    coordinates.push_back(b.unsqueeze(at, {3}));
  }
  Shape grid(count + 2, 1);
  grid[0] = images;
  grid[1] = taps;
  grid[count] = grid[count] * places;
  grid[count + 1] = count;
  Shape split = input->shape();
  split[0] = images;
  split[1] = floor_div(channels, offset_groups);
  b.symbols().unify(split[1] * offset_groups, channels, "the channels and whole offset groups");
  const Value* columns = b.call(GridSample{.normalized = false},
                                {b.reshape(x, split), b.reshape(b.concat(coordinates, 3), grid)});

  if (mask != nullptr) {
    expect_shape(b, mask, with_channels(taps * offset_groups), "the mask");
    columns = b.mul(b.reshape(columns, {images, split[1], taps * places}),
                    b.reshape(b.cast(mask, real), {images, 1, taps * places}));
  }
  const std::int64_t groups = geometry.groups;
  const Size depth = weights->shape()[1] * taps;
  const Value* filters = b.reshape(weights, {groups, floor_div(result[1], groups), depth});
  columns = b.reshape(b.cast(columns, input->dtype()), {batch, groups, depth, places});
  const Value* y = b.reshape(b.matmul(filters, columns), result);
  return bias != nullptr ? b.add(y, b.along_axis(bias, 1, y->rank())) : y;
}

}  // namespace offramp::ops

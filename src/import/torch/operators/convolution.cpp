#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/patches.h"
#include "ops/pooling.h"

namespace offramp::torch {
namespace {

/// The strides, dilations and padding of `count` spatial axes.
template <class Window>
Window read_steps(Call& call, std::int64_t count) {
  Window op;
  op.strides = per_axis(call, "stride", count, {1});
  op.dilations = per_axis(call, "dilation", count, {1});
  const bool padding_is_named = call.overload() == "padding";
  op.pads_before = op.pads_after =
      padding_is_named ? Shape(count, 0) : to_shape(per_axis(call, "padding", count, {0}));
  op.groups = call.integer("groups", 1);
  return op;
}

ops::Convolution read_convolution(Call& call, const Shape& kernel) {
  auto op = read_steps<ops::Convolution>(call, std::ssize(kernel));
  const std::string padding =
      call.overload() == "padding" ? call.text("padding", "valid") : "valid";
  if (padding == "valid") return op;
  require(padding == "same", "there is no padding {}", in_quotes(padding));
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    const Size total = ops::window_axis(op, axis, kernel[axis]).span() - 1;
    op.pads_before[axis] = floor_div(total, 2);
    op.pads_after[axis] = ceil_div(total, 2);
  }
  return op;
}

const Value* deconvolved(Builder& b, Call& call, const Values& operands, std::int64_t count) {
  auto op = read_steps<ops::Deconvolution>(call, count);
  const Dims extra = per_axis(call, "output_padding", count, {0});
  for (std::int64_t axis = 0; axis < count; ++axis) {
    op.pads_after[axis] = op.pads_after[axis] - extra[axis];
  }
  if (is_float(call.result_dtype())) return b.call(op, operands);

  // The operator takes only floats, but its parts take integers too.
  Types types = types_of(operands);
  for (Type& type : types) type.dtype = DType::Float32;
  const Bodies none;
  Operands as_floats(types, none, b.symbols());
  const Shape shape = op.infer(as_floats)[0].shape;
  return b.reshape(op.decompose(b, operands)[0], shape);
}

auto convolution(bool transposed) {
  return [transposed](Builder& b, Call& call) {
    for (const char* name :
         {"allow_tf32", "benchmark", "cudnn_enabled", "deterministic", "output_padding"}) {
      call.ignore(name);
    }
    const Value* weights = of_rank_at_least(typed(b, call, "weight"), 3, "the weight");
    const Shape kernel = extents_between(weights, 2, weights->rank());
    const Batched x(b, typed(b, call, "input"), std::ssize(kernel));
    Values operands = {x.input(), weights, optional_typed(b, call, "bias")};
    std::erase(operands, nullptr);
    return x.restored(call.flag("transposed", transposed)
                          ? deconvolved(b, call, operands, std::ssize(kernel))
                          : b.call(read_convolution(call, kernel), operands));
  };
}

const Value* deformable_convolution(Builder& b, Call& call) {
  const auto pair = [&](const std::string& name) {
    return Dims{call.integer(name + "_h"), call.integer(name + "_w")};
  };
  const Shape padding = to_shape(pair("pad"));
  const Value* mask = typed(b, call, "mask");
  const ops::DeformableConvolution op = {
      .geometry = {pair("stride"), pair("dilation"), padding, padding, call.integer("groups")},
      .offset_groups = call.integer("offset_groups"),
      .input = typed(b, call, "input"),
      .weights = typed(b, call, "weight"),
      .offsets = typed(b, call, "offset"),
      .mask = call.flag("use_mask") ? mask : nullptr,
      .bias = typed(b, call, "bias")};
  return op.build(b);
}

const Value* im2col(Builder& b, Call& call) {
  const Batched images(b, call.self(), 2);
  const auto op = read_steps<ops::Convolution>(call, 2);
  const Dims kernel = per_axis(call, "kernel_size", 2);
  const Shape padding = joined({0, 0}, op.pads_before);
  const Value* x = ops::pad(b, images.input(), padding, padding);
  // Each spatial axis becomes [elements of a window, windows].
  for (const std::int64_t axis : {1, 0}) {
    const ops::WindowAxis<> window = {kernel[axis], op.strides[axis], op.dilations[axis]};
    const Value* windows = b.iota(window.count(x->shape()[axis + 2]));
    const Value* taps = b.unsqueeze(b.iota(window.kernel), {1});
    x = b.call(ops::Gather{axis + 2}, {x, ops::window_places(b, window, windows, taps)});
  }
  const Shape& shape = x->shape();
  const Shape columns = {shape[0], shape[1] * shape[2] * shape[4], shape[3] * shape[5]};
  return images.restored(b.reshape(b.swap_axes(x, 3, 4), columns));
}

const Value* col2im(Builder& b, Call& call) {
  const Batched columns(b, call.self(), 1);
  const auto op = read_steps<ops::Convolution>(call, 2);
  const Shape image = call.sizes("output_size");
  require(image.size() == 2, "output_size must hold 2 numbers, but is {}", image);
  require(std::ranges::min(op.strides) > 0 && std::ranges::min(op.dilations) > 0,
          "strides and dilations must be positive");
  const Shape kernel = to_shape(per_axis(call, "kernel_size", 2));
  return columns.restored(ops::columns_to_image(b, op, columns.input(), image, kernel));
}

}  // namespace

void add_convolution(Importers& table) {
  for (const int count : {1, 2, 3}) {
    table.add(fmt::format("conv{}d", count), convolution(false));
    table.add(fmt::format("conv_transpose{}d", count), convolution(true));
  }
  table.add("_convolution", convolution(false));
  table.add("col2im", col2im);
  table.add("convolution", convolution(false));
  table.add("im2col", im2col);
  table.add("torchvision::deform_conv2d", deformable_convolution);
}

}  // namespace offramp::torch

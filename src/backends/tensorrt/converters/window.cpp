#include "ops/window.h"

#include <algorithm>
#include <utility>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/extremes.h"
#include "backends/tensorrt/converters/infinities.h"

// TensorRT slides windows over two or three axes, so a lone axis gets a second one of extent 1.

namespace offramp::tensorrt {
namespace {

Dims at_least_2d(Dims values, std::int64_t neutral) {
  if (values.size() == 1) values.push_back(neutral);
  return values;
}

Type at_least_2d(Type type) {
  if (type.rank() == 3) type.shape.emplace_back(1);
  return type;
}

NetTensor at_least_2d(Net& net, const NetTensor& x) {
  return reshape(net, x, at_least_2d(x.type).shape);
}

/// Per-axis amounts for the whole tensor, from those for its spatial axes.
Shape on_all_axes(Shape spatial) {
  spatial.insert(spatial.begin(), 2, 0);
  return spatial;
}

Support check_window(const Node& node) {
  if (node.input(0)->rank() > 5) return declined("TensorRT slides windows over at most 3 axes");
  return floats_only(node);
}

Support check(const ops::Convolution& /*op*/, const Node& node) {
  if (!is_static(node.input(1)->shape())) return declined("the shape of the weights varies");
  if (!node.input(0)->shape()[1].is_constant()) return declined("the number of channels varies");
  if (product(node.input(1)->shape()) == 0) return declined("the weights are empty");
  return check_window(node);
}

/// A convolution or a deconvolution, without its padding and its weights.
template <class Op>
layers::Convolution layer_for(const Op& op, const Node& node) {
  const Dims weights = evaluate(node.input(1)->shape());
  const Dims none = at_least_2d(Dims(op.strides.size(), 0), 0);
  return {.transposed = std::same_as<Op, ops::Deconvolution>,
          .filters = node.output()->shape()[1].constant(),
          .window = at_least_2d(Dims(weights.begin() + 2, weights.end()), 1),
          .strides = at_least_2d(op.strides, 1),
          .dilations = at_least_2d(op.dilations, 1),
          .pre_padding = none,
          .post_padding = none,
          .groups = op.groups};
}

/// Adds the layer with its kernel and, if there are two `parameters`, its bias.
NetTensor convolve(Net& net, layers::Convolution layer, const NetTensor& x,
                   std::span<const Value* const> parameters, const Type& result) {
  NetTensors inputs = {at_least_2d(net, x), {}, {}};
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (const auto& constant = parameters[index]->constant) {
      (index == 0 ? layer.kernel : layer.bias) = net.weights(*constant);
    } else {
      inputs[index + 1] = at_least_2d(net, net.tensor(parameters[index]));
    }
  }
  return reshape(net, net.add(layer, inputs, at_least_2d(result)), result.shape);
}

/// The same with no bias, on factors that are tensors already.
NetTensor convolve(Net& net, const layers::Convolution& layer, const NetTensor& x,
                   const NetTensor& kernel) {
  const Type sums = {x.dtype(), net.result().shape};
  const NetTensors inputs = {at_least_2d(net, x), at_least_2d(net, kernel), {}};
  return reshape(net, net.add(layer, inputs, at_least_2d(sums)), sums.shape);
}

NetTensors convert(const ops::Convolution& op, const Node& node, Net& net) {
  layers::Convolution layer = layer_for(op, node);
  const bool pads_itself = is_static(op.pads_before) && is_static(op.pads_after);
  if (pads_itself) {
    layer.pre_padding = at_least_2d(evaluate(op.pads_before), 0);
    layer.post_padding = at_least_2d(evaluate(op.pads_after), 0);
  }
  const auto padded = [&](const NetTensor& x) {
    return pads_itself ? x
                       : pad(net, x, on_all_axes(op.pads_before), on_all_axes(op.pads_after), 0);
  };
  const NetTensor y =
      convolve(net, layer, padded(net.input(0)), std::span(node.inputs).subspan(1), net.result());
  return {with_infinite_sums(net, node, y, [&](const NetTensors& signs) {
    return convolve(net, layer, padded(signs[0]), signs[1]);
  })};
}

Support check(const ops::Deconvolution& op, const Node& node) {
  if (std::ranges::max(op.strides) > 1 && std::ranges::max(op.dilations) > 1) {
    return declined("TensorRT for RTX cannot build a deconvolution with strides and dilations");
  }
  if (node.input(0)->dtype() == DType::BFloat16) {
    return declined("TensorRT for RTX cannot build a deconvolution in bfloat16");
  }
  return check(ops::Convolution(), node);
}

NetTensors convert(const ops::Deconvolution& op, const Node& node, Net& net) {
  layers::Convolution layer = layer_for(op, node);
  const auto parameters = std::span(node.inputs).subspan(1);
  const auto is_plain = [](const Size& pad) { return pad.is_constant() && pad.constant() >= 0; };
  if (std::ranges::all_of(op.pads_before, is_plain) &&
      std::ranges::all_of(op.pads_after, is_plain)) {
    layer.pre_padding = at_least_2d(evaluate(op.pads_before), 0);
    layer.post_padding = at_least_2d(evaluate(op.pads_after), 0);
    const NetTensor y = convolve(net, layer, net.input(0), parameters, net.result());
    return {with_infinite_sums(net, node, y, [&](const NetTensors& signs) {
      return convolve(net, layer, signs[0], signs[1]);
    })};
  }

  // The layer can only cut fixed amounts. A slice does the rest, and the bias must come after it.
  Type full = net.result();
  for (std::size_t axis = 0; axis < op.strides.size(); ++axis) {
    full.shape[axis + 2] = full.shape[axis + 2] + op.pads_before[axis] + op.pads_after[axis];
  }
  const NetTensor whole = convolve(net, layer, net.input(0), parameters.first(1), full);
  const Shape ones(full.rank(), 1);
  const NetTensor y = slice(net, whole, on_all_axes(op.pads_before), net.result().shape, ones,
                            layers::SampleMode::Fill, scalar(net, 0, full.dtype));
  if (parameters.size() == 1) return {y};
  Shape per_channel = ones;
  per_channel[1] = layer.filters;
  return {elementwise(net, Operation::Sum, y, reshape(net, net.input(2), per_channel))};
}

Shape padding_with_overhang(const ops::Pool& op, const Node& node) {
  Shape after;
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    const Size needed = op.padding_with_overhang(axis, node.input(0)->shape()[axis + 2],
                                                 node.output()->shape()[axis + 2]);
    // If no window can start in the padding, the widest overhang suits every extent of the input.
    const Size widest = op.pads_after[axis] + (op.strides[axis] - 1);
    const bool suits_all =
        op.ceil_mode && widest.is_constant() && widest.constant() < op.kernel[axis];
    after.push_back(!needed.is_constant() && suits_all ? widest : needed);
  }
  return after;
}

Support check(const ops::Pool& op, const Node& node) {
  constexpr std::int64_t kMaxWindow = 99'999;
  if (product(to_shape(op.kernel)).constant() > kMaxWindow) {
    return declined("TensorRT pools at most {} elements at a time", kMaxWindow);
  }
  if (op.dilations != Dims(op.kernel.size(), 1)) return declined("TensorRT has no dilated pooling");
  const Shape after = padding_with_overhang(op, node);
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    for (const Size& pad : {op.pads_before[axis], op.pads_after[axis], after[axis]}) {
      if (!pad.is_constant()) return declined("the padding varies");
      if (pad.constant() >= op.kernel[axis]) return declined("the padding fills a whole window");
    }
  }
  return check_window(node);
}

/// TensorRT needs a fixed number of channels, and pooling cannot tell a channel from an image.
Shape with_fixed_channels(Shape shape) {
  if (!shape[1].is_constant()) shape[0] = shape[0] * std::exchange(shape[1], 1);
  return shape;
}

NetTensors convert(const ops::Pool& op, const Node& node, Net& net) {
  NetTensor x = reshape(net, net.input(0), with_fixed_channels(node.input(0)->shape()));
  const Type result = {x.dtype(), with_fixed_channels(net.result().shape)};
  Dims before = evaluate(op.pads_before);
  Dims after = evaluate(padding_with_overhang(op, node));
  bool count_padding = op.kind == ops::PoolKind::Average && op.count_padding;
  // Real zeros stand in for padding that counts, unless it is even and there is no overhang.
  if (count_padding && (before != after || op.pads_before != op.pads_after)) {
    x = pad(net, x, on_all_axes(op.pads_before), on_all_axes(op.pads_after), 0);
    for (std::size_t axis = 0; axis < after.size(); ++axis) {
      before[axis] = 0;
      after[axis] = std::max<std::int64_t>(after[axis] - op.pads_after[axis].constant(), 0);
    }
    count_padding = false;
  }
  const layers::Pooling layer = {parse_enum<layers::PoolingType>(to_text(op.kind)),
                                 at_least_2d(op.kernel, 1),
                                 at_least_2d(op.strides, 1),
                                 at_least_2d(before, 0),
                                 at_least_2d(after, 0),
                                 count_padding};
  const auto pool = [&](const NetTensor& image) {
    return net.add(layer, {image}, at_least_2d(result));
  };
  x = at_least_2d(net, x);
  NetTensor pooled = pool(x);
  if (op.kind == ops::PoolKind::Max && may_be_nan(node.input(0))) {
    pooled = with_nan_from(net, x, pooled, pool);
  }
  return {reshape(net, pooled, net.result().shape)};
}

}  // namespace

void add_window(Converters& table) {
  table.add<ops::Convolution>(check, convert);
  table.add<ops::Deconvolution>(check, convert);
  table.add<ops::Pool>(check, convert);
}

}  // namespace offramp::tensorrt

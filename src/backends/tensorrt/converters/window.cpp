#include "ops/window.h"

#include "backends/tensorrt/converters.h"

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
  const Type& input = node.input(0)->type;
  if (input.rank() > 5) return declined("TensorRT slides windows over at most 3 axes");
  if (!input.shape[1].is_constant()) return declined("the number of channels varies");
  return floats_only(node);
}

Support check(const ops::Convolution& /*op*/, const Node& node) {
  if (!is_static(node.input(1)->shape())) return declined("the shape of the weights varies");
  return check_window(node);
}

NetTensors convert(const ops::Convolution& op, const Node& node, Net& net) {
  const Dims weights_shape = evaluate(node.input(1)->shape());
  const Dims none(op.strides.size(), 0);
  const bool pads_are_fixed = is_static(op.pads_before) && is_static(op.pads_after);
  layers::Convolution layer = {
      .filters = weights_shape[0],
      .window = at_least_2d(Dims(weights_shape.begin() + 2, weights_shape.end()), 1),
      .strides = at_least_2d(op.strides, 1),
      .dilations = at_least_2d(op.dilations, 1),
      .pre_padding = at_least_2d(pads_are_fixed ? evaluate(op.pads_before) : none, 0),
      .post_padding = at_least_2d(pads_are_fixed ? evaluate(op.pads_after) : none, 0),
      .groups = op.groups};

  NetTensor x = net.input(0);
  if (!pads_are_fixed) x = pad(net, x, on_all_axes(op.pads_before), on_all_axes(op.pads_after), 0);
  NetTensors inputs = {at_least_2d(net, x), {}, {}};
  for (std::size_t index = 1; index < node.inputs.size(); ++index) {
    if (const auto& constant = node.input(index)->constant) {
      (index == 1 ? layer.kernel : layer.bias) = net.weights(constant->tensor);
    } else {
      inputs[index] = at_least_2d(net, net.input(index));
    }
  }
  return {reshape(net, net.add(layer, inputs, at_least_2d(net.result())), net.result().shape)};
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
  if (op.dilations != Dims(op.kernel.size(), 1)) return declined("TensorRT has no dilated pooling");
  const Shape after = padding_with_overhang(op, node);
  if (!is_static(op.pads_before) || !is_static(after)) return declined("the padding varies");
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    if (max(op.pads_before[axis], after[axis]).constant() >= op.kernel[axis]) {
      return declined("the padding is as wide as the window");
    }
  }
  return check_window(node);
}

NetTensors convert(const ops::Pool& op, const Node& node, Net& net) {
  NetTensor x = net.input(0);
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
  const NetTensor pooled = net.add(layer, {at_least_2d(net, x)}, at_least_2d(net.result()));
  return {reshape(net, pooled, net.result().shape)};
}

}  // namespace

void add_window(Converters& table) {
  table.add<ops::Convolution>(check, convert);
  table.add<ops::Pool>(check, convert);
}

}  // namespace offramp::tensorrt

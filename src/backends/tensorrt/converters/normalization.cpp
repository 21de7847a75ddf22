#include "ops/normalization.h"

#include <algorithm>

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

/// The input's extents on `axes`, and 1 elsewhere, if the scale and the bias stretch to that.
std::optional<Shape> parameters_along(const Node& node, const Axes& axes) {
  const Value* x = node.input(0);
  Shape shape(x->rank(), 1);
  for (const std::int64_t axis : axes) shape[axis] = x->shape()[axis];
  const auto fits = [](const Size& own, const Size& wanted) { return own == 1 || own == wanted; };
  const bool usable = is_static(shape) && std::ranges::equal(node.input(1)->shape(), shape, fits) &&
                      std::ranges::equal(node.input(2)->shape(), shape, fits);
  return usable ? std::optional(shape) : std::nullopt;
}

bool is_instance_norm(const ops::LayerNorm& op, const Node& node) {
  return op.axes.front() == 2 && parameters_along(node, {1});
}

Support check(const ops::LayerNorm& op, const Node& node) {
  const std::int64_t rank = node.input(0)->rank();
  const std::int64_t first = rank - std::ssize(op.axes);
  if (first == 0 || first == rank || op.axes != axes_between(first, rank)) {
    return declined("TensorRT normalizes the last axes, and not all of them");
  }
  if (parameters_along(node, op.axes) || is_instance_norm(op, node)) return accepted();
  return declined("the scale and the bias follow neither fixed normalized axes nor channels");
}

// No setting chooses the type of the statistics, and squares overflow float16 from 256 on. So the
// layer gets float32, between casts that TensorRT can fuse with it.
NetTensors convert(const ops::LayerNorm& op, const Node& node, Net& net) {
  NetTensor x = cast(net, net.input(0), DType::Float32);
  Axes axes = op.axes;
  std::optional<Shape> shape = parameters_along(node, axes);
  NetTensors parameters = {net.input(1), net.input(2)};
  if (!shape) {
    // An instance norm is defined on images.
    const Shape given = x.shape();
    if (x.rank() != 4) {
      x = reshape(net, x, {given[0], given[1], product(std::span(given).subspan(2)), 1});
    }
    axes = {2, 3};
    shape = {1, given[1], 1, 1};
    for (NetTensor& parameter : parameters) {
      parameter = reshape(net, parameter, {1, parameter.shape()[1], 1, 1});
    }
  }
  NetTensors inputs = {x};
  for (const NetTensor& parameter : parameters) {
    inputs.push_back(broadcast(net, cast(net, parameter, DType::Float32), *shape));
  }
  const NetTensor y = net.add(layers::Normalization{axis_mask(axes), op.epsilon}, inputs, x.type);
  return {cast(net, reshape(net, y, net.result().shape), net.result().dtype)};
}

}  // namespace

void add_normalization(Converters& table) { table.add<ops::LayerNorm>(check, convert); }

}  // namespace offramp::tensorrt

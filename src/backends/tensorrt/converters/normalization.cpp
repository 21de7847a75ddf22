#include "ops/normalization.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

Support check(const ops::LayerNorm& op, const Node& node) {
  const std::int64_t rank = node.input(0)->rank();
  const std::int64_t first = rank - std::ssize(op.axes);
  if (first == 0 || first == rank || op.axes != axes_between(first, rank)) {
    return declined("TensorRT normalizes the last axes, and not all of them");
  }
  if (!is_static(std::span(node.input(0)->shape()).subspan(first))) {
    return declined("the normalized extents vary");
  }
  for (const Value* parameter : {node.input(1), node.input(2)}) {
    if (product(std::span(parameter->shape()).first(first)) != 1) {
      return declined("the scale or the bias varies along an axis that is not normalized");
    }
  }
  return accepted();
}

NetTensors convert(const ops::LayerNorm& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  Shape parameters(x.rank(), 1);
  for (const std::int64_t axis : op.axes) parameters[axis] = x.shape()[axis];
  const NetTensors inputs = {x, broadcast(net, net.input(1), parameters),
                             broadcast(net, net.input(2), parameters)};
  return {net.add(layers::Normalization{axis_mask(op.axes), op.epsilon}, inputs, x.type)};
}

}  // namespace

void add_normalization(Converters& table) { table.add<ops::LayerNorm>(check, convert); }

}  // namespace offramp::tensorrt

#include "ops/indexing.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

NetTensors convert(const ops::Gather& op, const Node& node, Net& net) {
  const NetTensor data = net.input(0);
  const Size& extent = data.shape()[op.axis];
  // TensorRT counts from the end by itself, but only on an axis of fixed extent.
  const NetTensor indices =
      extent.is_constant() ? net.input(1) : from_start(net, node.input(1), extent);
  const layers::Gather layer = {layers::GatherMode::Default, op.axis};
  return {net.add(layer, {data, indices}, net.result())};
}

NetTensors convert(const ops::GatherElements& op, const Node& node, Net& net) {
  const NetTensor data = net.input(0);
  const NetTensor indices = from_start(net, node.input(1), data.shape()[op.axis]);
  const layers::Gather layer = {layers::GatherMode::Element, op.axis};
  return {net.add(layer, {data, indices}, net.result())};
}

}  // namespace

void add_indexing(Converters& table) {
  table.add<ops::Gather>(convert);
  table.add<ops::GatherElements>(convert);
}

}  // namespace offramp::tensorrt

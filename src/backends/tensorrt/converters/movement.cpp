#include "ops/movement.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

NetTensors convert(const ops::Reshape& op, const Node& /*node*/, Net& net) {
  return {reshape(net, net.input(0), op.shape)};
}

NetTensors convert(const ops::Transpose& op, const Node& /*node*/, Net& net) {
  return {transpose(net, net.input(0), op.order)};
}

NetTensors convert(const ops::Broadcast& op, const Node& /*node*/, Net& net) {
  return {broadcast(net, net.input(0), op.shape)};
}

NetTensors convert(const ops::Slice& op, const Node& /*node*/, Net& net) {
  return {slice(net, net.input(0), op.starts, op.shape, op.steps)};
}

NetTensors convert(const ops::Concat& op, const Node& node, Net& net) {
  NetTensors parts;
  for (const Value* input : node.inputs) parts.push_back(net.tensor(input));
  return {net.add(layers::Concatenation{op.axis}, parts, net.result())};
}

}  // namespace

void add_movement(Converters& table) {
  table.add<ops::Reshape>(convert);
  table.add<ops::Transpose>(convert);
  table.add<ops::Broadcast>(convert);
  table.add<ops::Slice>(convert);
  table.add<ops::Concat>(convert);
}

}  // namespace offramp::tensorrt

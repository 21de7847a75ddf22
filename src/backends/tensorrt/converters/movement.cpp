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

layers::SampleMode sample_mode(ops::PadMode mode) {
  switch (mode) {
    case ops::PadMode::Constant: return layers::SampleMode::Fill;
    case ops::PadMode::Edge: return layers::SampleMode::Clamp;
    default: return parse_enum<layers::SampleMode>(to_text(mode));
  }
}

NetTensors convert(const ops::Pad& op, const Node& /*node*/, Net& net) {
  const NetTensor x = net.input(0);
  const NetTensor fill = op.mode == ops::PadMode::Constant ? net.input(1) : NetTensor();
  Shape starts;
  for (const Size& amount : op.before) starts.push_back(-amount);
  const Shape steps(x.rank(), 1);
  return {slice(net, x, starts, net.result().shape, steps, sample_mode(op.mode), fill)};
}

}  // namespace

void add_movement(Converters& table) {
  table.add<ops::Reshape>(convert);
  table.add<ops::Transpose>(convert);
  table.add<ops::Broadcast>(convert);
  table.add<ops::Slice>(convert);
  table.add<ops::Concat>(convert);
  table.add<ops::Pad>(convert);
}

}  // namespace offramp::tensorrt

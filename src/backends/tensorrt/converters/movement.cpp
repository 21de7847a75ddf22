#include "ops/movement.h"

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/bytes.h"

namespace offramp::tensorrt {
namespace {

template <class Op>
Support check(const Op& /*op*/, const Node& node) {
  return bytes_or_wider(node);
}

NetTensors convert(const ops::Reshape& op, const Node& node, Net& net) {
  // TensorRT takes a constant of int8 only to dequantize it.
  if (const Value* x = node.input(0); x->constant && x->dtype() == DType::Int8) {
    return {narrowed(net, reshape(net, widened(net, x), op.shape), DType::Int8)};
  }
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
  return {net.add(layers::Concatenation{op.axis}, parts, held_type(net.result()))};
}

layers::SampleMode sample_mode(ops::PadMode mode) {
  switch (mode) {
    case ops::PadMode::Constant: return layers::SampleMode::Fill;
    case ops::PadMode::Edge: return layers::SampleMode::Clamp;
    default: return parse_enum<layers::SampleMode>(to_text(mode));
  }
}

NetTensors convert(const ops::Pad& op, const Node& node, Net& net) {
  const NetTensor x = widened(net, node.input(0));
  const NetTensor fill =
      op.mode == ops::PadMode::Constant ? widened(net, node.input(1)) : NetTensor();
  Shape starts;
  for (const Size& amount : op.before) starts.push_back(-amount);
  const Shape steps(x.rank(), 1);
  const Type& result = net.result();
  return {narrowed(net, slice(net, x, starts, result.shape, steps, sample_mode(op.mode), fill),
                   result.dtype)};
}

}  // namespace

void add_movement(Converters& table) {
  constexpr auto kTakes = Converters::Takes::StorageTypes;
  table.add<ops::Reshape>(check, convert, kTakes);
  table.add<ops::Transpose>(check, convert, kTakes);
  table.add<ops::Broadcast>(check, convert, kTakes);
  table.add<ops::Slice>(check, convert, kTakes);
  table.add<ops::Concat>(check, convert, kTakes);
  table.add<ops::Pad>(check, convert, kTakes);
}

}  // namespace offramp::tensorrt

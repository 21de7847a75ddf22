#include "ops/activation.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

NetTensors convert(const ops::Softmax& op, const Node& /*node*/, Net& net) {
  return {net.add(layers::SoftMax{axis_mask({op.axis})}, {net.input(0)}, net.result())};
}

NetTensors convert(const ops::Gelu& op, const Node& /*node*/, Net& net) {
  const auto type = op.tanh ? layers::ActivationType::GeluTanh : layers::ActivationType::GeluErf;
  // In float16, TensorRT overflows before it halves.
  const DType dtype = net.result().dtype;
  const NetTensor x = cast(net, net.input(0), dtype == DType::Float16 ? DType::Float32 : dtype);
  return {cast(net, net.add(layers::Activation{type}, {x}, x.type), dtype)};
}

}  // namespace

void add_activation(Converters& table) {
  table.add<ops::Softmax>(convert);
  table.add<ops::Gelu>(convert);
}

}  // namespace offramp::tensorrt

#include "ops/activation.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

NetTensors convert(const ops::Softmax& op, const Node& /*node*/, Net& net) {
  return {net.add(layers::SoftMax{axis_mask({op.axis})}, {net.input(0)}, net.result())};
}

NetTensors convert(const ops::Gelu& op, const Node& /*node*/, Net& net) {
  const auto type = op.tanh ? layers::ActivationType::GeluTanh : layers::ActivationType::GeluErf;
  return {net.add(layers::Activation{type}, {net.input(0)}, net.result())};
}

}  // namespace

void add_activation(Converters& table) {
  table.add<ops::Softmax>(convert);
  table.add<ops::Gelu>(convert);
}

}  // namespace offramp::tensorrt

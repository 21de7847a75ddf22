#include "ops/linear.h"

#include "backends/tensorrt/converters.h"

namespace offramp::tensorrt {
namespace {

Support check(const ops::MatMul& /*op*/, const Node& node) { return floats_only(node); }

NetTensors convert(const ops::MatMul& /*op*/, const Node& /*node*/, Net& net) {
  return {net.add(layers::MatrixMultiply(), {net.input(0), net.input(1)}, net.result())};
}

}  // namespace

void add_linear(Converters& table) { table.add<ops::MatMul>(check, convert); }

}  // namespace offramp::tensorrt

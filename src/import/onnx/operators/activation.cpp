#include "ops/activation.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

const Value* softmax(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const std::int64_t axis = to_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x->rank());
  if (node.opset() >= 13) return b.call(ops::Softmax{axis}, {x});
  // Older opsets treat all the axes from `axis` on as one.
  Shape merged(x->shape().begin(), x->shape().begin() + axis);
  merged.push_back(product(std::span(x->shape()).subspan(axis)));
  return b.reshape(b.call(ops::Softmax{axis}, {b.reshape(x, merged)}), x->shape());
}

const Value* gelu(Builder& b, Site& node) {
  const std::string approximate = node.text("approximate", "none");
  require(approximate == "none" || approximate == "tanh", "the approximation {} is not supported",
          in_quotes(approximate));
  return b.call(ops::Gelu{.tanh = approximate == "tanh"}, {node.input(0)});
}

}  // namespace

void add_activation(Importers& table) {
  table.add("Gelu", gelu);
  table.add("Softmax", softmax);
}

}  // namespace offramp::onnx

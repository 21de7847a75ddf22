#include "ops/activation.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

const Value* float_input(const Site& node) {
  const Value* x = node.input(0);
  require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
  return x;
}

auto plain(const Value* (*function)(Builder&, const Value*)) {
  return [function](Builder& b, Site& node) { return function(b, float_input(node)); };
}

auto with_alpha(const Value* (*function)(Builder&, const Value*, double)) {
  return [function](Builder& b, Site& node) {
    return function(b, float_input(node), node.real("alpha", 1));
  };
}

auto along_an_axis(const Value* (*function)(Builder&, const Value*, std::int64_t)) {
  return [function](Builder& b, Site& node) {
    const Value* x = float_input(node);
    const std::int64_t axis = to_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x->rank());
    if (node.opset() >= 13) return function(b, x, axis);
    // Older opsets treat all the axes from `axis` on as one.
    Shape merged(x->shape().begin(), x->shape().begin() + axis);
    merged.push_back(product(std::span(x->shape()).subspan(axis)));
    return b.reshape(function(b, b.reshape(x, merged), axis), x->shape());
  };
}

const Value* softmax(Builder& b, const Value* x, std::int64_t axis) {
  return b.call(ops::Softmax{axis}, {x});
}

const Value* gelu(Builder& b, Site& node) {
  const std::string approximate = node.text("approximate", "none");
  require(approximate == "none" || approximate == "tanh", "the approximation {} is not supported",
          in_quotes(approximate));
  return b.call(ops::Gelu{.tanh = approximate == "tanh"}, {node.input(0)});
}

const Value* elu(Builder& b, Site& node) {
  return ops::elu(b, float_input(node), node.real("alpha", 1));
}

const Value* selu(Builder& b, Site& node) {
  return ops::elu(b, float_input(node), node.real("alpha", 1.67326319217681884765625),
                  node.real("gamma", 1.05070102214813232421875));
}

const Value* hard_sigmoid(Builder& b, Site& node) {
  return ops::hard_sigmoid(b, float_input(node), node.real("alpha", 0.2F), node.real("beta", 0.5));
}

const Value* leaky_relu(Builder& b, Site& node) {
  return ops::leaky_relu(b, float_input(node), node.real("alpha", 0.01F));
}

const Value* prelu(Builder& b, Site& node) {
  const Value* x = node.input(0);
  return b.reshape(ops::leaky_relu(b, x, b.with_rank(node.input(1), x->rank())), x->shape());
}

const Value* shrink(Builder& b, Site& node) {
  return ops::shrink(b, node.input(0), node.real("lambd", 0.5), node.real("bias", 0));
}

const Value* swiglu(Builder& b, Site& node) {
  return b.mul(ops::swish(b, float_input(node), node.real("alpha", 1)), node.input(1));
}

}  // namespace

void add_activation(Importers& table) {
  table.add("Celu", with_alpha(ops::celu));
  table.add("Elu", elu);
  table.add("Gelu", gelu);
  table.add("Hardmax", along_an_axis(ops::hardmax));
  table.add("HardSigmoid", hard_sigmoid);
  table.add("HardSwish", plain(ops::hard_swish));
  table.add("LeakyRelu", leaky_relu);
  table.add("LogSoftmax", along_an_axis(ops::log_softmax));
  table.add("Mish", plain(ops::mish));
  table.add("PRelu", prelu);
  table.add("Selu", selu);
  table.add("Shrink", shrink);
  table.add("Softmax", along_an_axis(softmax));
  table.add("Softplus", plain(ops::softplus));
  table.add("Softsign", plain(ops::softsign));
  table.add("SwiGLU", swiglu);
  table.add("Swish", with_alpha(ops::swish));
  table.add("ThresholdedRelu", with_alpha(ops::thresholded_relu));
}

}  // namespace offramp::onnx

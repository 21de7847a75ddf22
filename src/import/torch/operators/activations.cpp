#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/term.h"
#include "ops/activation.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

using ops::UnaryKind;
using Activation = const Value* (*)(Builder&, Call&, const Value*);

/// The activation sees floats of at least 32 bits, and its result is rounded once.
SingleImporter widened(Activation activation) {
  return [activation](Builder& b, Call& call) {
    const Value* x = call.self();
    require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
    return b.cast(activation(b, call, b.widen(x)), x->dtype());
  };
}

template <const Value* (*Function)(Builder&, const Value*)>
const Value* plain(Builder& b, Call& /*call*/, const Value* x) {
  return Function(b, x);
}

const Value* celu(Builder& b, Call& call, const Value* x) {
  return ops::celu(b, x, call.real("alpha", 1));
}

const Value* elu(Builder& b, Call& call, const Value* x) {
  const double alpha = call.real("alpha", 1);
  const double scale = call.real("scale", 1);
  const double rate = call.real("input_scale", 1);
  if (rate == 1) return ops::elu(b, x, alpha, scale);
  const Term input(b, x);
  const Term curve = (input * rate).apply(UnaryKind::Expm1) * alpha;
  return (where(input < 0, curve, input) * scale).value();
}

const Value* selu(Builder& b, const Value* x) {
  return ops::elu(b, x, 1.6732632423543772, 1.0507009873554805);
}

const Value* glu(Builder& b, Call& call, const Value* x) {
  require(x->rank() > 0, "it cannot halve a tensor of rank 0");
  const std::int64_t axis = call.axis("dim", x->rank(), -1);
  const Size half = floor_div(x->shape()[axis], 2);
  const Values parts = ops::split(b, x, axis, {half, half});
  return b.mul(parts[0], b.unary(UnaryKind::Sigmoid, parts[1]));
}

const Value* hard_sigmoid(Builder& b, const Value* x) {
  return ops::hard_sigmoid(b, x, 1.0 / 6, 0.5);
}

const Value* leaky_relu(Builder& b, Call& call, const Value* x) {
  return ops::leaky_relu(b, x, call.scalar("negative_slope", 0.01).tensor(b, x->dtype()));
}

const Value* log_sigmoid(Builder& b, const Value* x) {
  return b.unary(UnaryKind::Neg, ops::softplus(b, b.unary(UnaryKind::Neg, x)));
}

/// The second result is of use only to the gradient.
Values log_sigmoid_forward(Builder& b, Call& call) {
  return {widened(plain<log_sigmoid>)(b, call), nullptr};
}

const Value* rrelu(Builder& b, Call& call, const Value* x) {
  require(!call.flag("training"), "in training it is random, which is not supported");
  call.ignore("noise");
  return ops::leaky_relu(b, x, (call.real("lower", 1.0 / 8) + call.real("upper", 1.0 / 3)) / 2);
}

const Value* silu(Builder& b, const Value* x) { return ops::swish(b, x); }

const Value* softplus(Builder& b, Call& call, const Value* x) {
  const double beta = call.real("beta", 1);
  const Value* scaled = beta == 1 ? x : b.mul(x, beta);
  const Value* curve = ops::softplus(b, scaled);
  if (beta != 1) curve = b.div(curve, beta);
  return b.select(b.less(call.real("threshold", 20), scaled), x, curve);
}

const Value* softshrink(Builder& b, Call& call, const Value* x) {
  const double margin = call.real("lambd", 0.5);
  return b.sub(x, b.min(b.max(x, -margin), margin));
}

const Value* hardshrink(Builder& b, Call& call) {
  const Term x(b, call.self());
  return where(x.abs() <= call.real("lambd", 0.5), 0, x).value();
}

const Value* gelu(Builder& b, Call& call) {
  const std::string approximate = call.text("approximate", "none");
  require(approximate == "none" || approximate == "tanh", "the approximation {} is unknown",
          in_quotes(approximate));
  return b.call(ops::Gelu{.tanh = approximate == "tanh"}, {call.self()});
}

/// Unlike those of `clamp`, its bounds take the input's type.
const Value* hardtanh(Builder& b, Call& call) {
  const Value* x = call.self();
  const Value* raised = b.max(x, call.scalar("min_val", -1).tensor(b, x->dtype()));
  return b.min(raised, call.scalar("max_val", 1).tensor(b, x->dtype()));
}

const Value* prelu(Builder& b, Call& call) {
  const Value* x = call.self();
  const Value* weight = call.tensor("weight");
  const Value* slopes = x->rank() < 2 ? b.reshape(weight, {}) : b.along_axis(weight, 1, x->rank());
  return ops::leaky_relu(b, x, slopes);
}

const Value* threshold(Builder& b, Call& call) {
  const Value* x = call.self();
  const Value* wide = b.widen(x);
  const Value* is_low = b.less_equal(wide, call.scalar("threshold").tensor(b, wide->dtype()));
  return b.select(is_low, call.scalar("value").tensor(b, x->dtype()), x);
}

}  // namespace

void add_activations(Importers& table) {
  table.add("celu", widened(celu));
  table.add("elu", widened(elu));
  table.add("gelu", gelu);
  table.add("glu", widened(glu));
  table.add("hardshrink", hardshrink);
  table.add("hardsigmoid", widened(plain<hard_sigmoid>));
  table.add("hardswish", widened(plain<ops::hard_swish>));
  table.add("hardtanh", hardtanh);
  table.add("leaky_relu", widened(leaky_relu));
  table.add("log_sigmoid", widened(plain<log_sigmoid>));
  table.add("log_sigmoid_forward", log_sigmoid_forward);
  table.add("mish", widened(plain<ops::mish>));
  table.add("prelu", prelu);
  table.add("_prelu_kernel", [](Builder& b, Call& call) {
    return ops::leaky_relu(b, call.self(), call.tensor("weight"));
  });
  table.add("relu", [](Builder& b, Call& call) { return b.unary(UnaryKind::Relu, call.self()); });
  table.add("relu6", [](Builder& b, Call& call) { return b.min(b.max(call.self(), 0), 6); });
  add_aliases(table, {"rrelu", "rrelu_with_noise"}, widened(rrelu));
  table.add("selu", widened(plain<selu>));
  table.add("silu", widened(plain<silu>));
  table.add("softplus", widened(softplus));
  table.add("softshrink", widened(softshrink));
  table.add("threshold", threshold);
}

}  // namespace offramp::torch

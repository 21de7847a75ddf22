#include "ops/activation.h"

#include <numbers>

namespace offramp::ops {
namespace {

const Value* times(Builder& b, const Value* x, double factor) {
  return factor == 1 ? x : b.mul(x, factor);
}

/// So that no exponential overflows.
const Value* less_its_largest(Builder& b, const Value* x, std::int64_t axis) {
  return b.sub(x, b.reduce(ReduceKind::Max, x, {axis}));
}

const Value* exponential_unit(Builder& b, const Value* x, double alpha, double rate) {
  const Value* curve = times(b, b.unary(UnaryKind::Expm1, times(b, x, rate)), alpha);
  return b.select(b.less(x, 0), curve, x);
}

}  // namespace

Values Softmax::decompose(Builder& b, const Values& in) const {
  const Value* e = b.unary(UnaryKind::Exp, less_its_largest(b, b.widen(in[0]), axis));
  return {b.cast(b.div(e, b.reduce(ReduceKind::Sum, e, {axis})), in[0]->dtype())};
}

Values Gelu::decompose(Builder& b, const Values& in) const {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const Value* x = b.widen(in[0]);
  const Value* curve = nullptr;
  if (tanh) {
    const Value* cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715));
    curve = b.unary(UnaryKind::Tanh, b.mul(cubic, sqrt2 * inv_sqrtpi));
  } else {
    curve = b.unary(UnaryKind::Erf, b.mul(x, 1 / sqrt2));
  }
  const Value* half = b.mul(x, 0.5);
  return {b.cast(b.mul(half, b.add(curve, 1)), in[0]->dtype())};
}

const Value* log_softmax(Builder& b, const Value* x, std::int64_t axis) {
  const Value* shifted = less_its_largest(b, b.widen(x), axis);
  const Value* sum = b.reduce(ReduceKind::Sum, b.unary(UnaryKind::Exp, shifted), {axis});
  return b.cast(b.sub(shifted, b.unary(UnaryKind::Log, sum)), x->dtype());
}

const Value* hardmax(Builder& b, const Value* x, std::int64_t axis) {
  const Value* winner = arg_extreme(b, ReduceKind::Max, x, axis);
  const Value* positions = b.along_axis(b.iota(x->shape()[axis]), axis, x->rank());
  return b.cast(b.equal(positions, winner), x->dtype());
}

const Value* leaky_relu(Builder& b, const Value* x, Builder::Operand slope) {
  const Value* negative = b.less(x, 0);
  return b.select(negative, b.mul(x, slope), x);
}

const Value* elu(Builder& b, const Value* x, double alpha, double gain) {
  return b.cast(times(b, exponential_unit(b, b.widen(x), alpha, 1), gain), x->dtype());
}

const Value* celu(Builder& b, const Value* x, double alpha) {
  require(alpha != 0, "alpha must not be zero");
  return b.cast(exponential_unit(b, b.widen(x), alpha, 1 / alpha), x->dtype());
}

const Value* hard_sigmoid(Builder& b, const Value* x, double slope, double offset) {
  const Value* line = b.add(b.mul(b.widen(x), slope), offset);
  return b.cast(b.min(b.max(line, 0), 1), x->dtype());
}

const Value* hard_swish(Builder& b, const Value* x) {
  return b.mul(x, hard_sigmoid(b, x, 1.0 / 6, 0.5));
}

const Value* swish(Builder& b, const Value* x, double alpha) {
  return b.mul(x, b.unary(UnaryKind::Sigmoid, times(b, x, alpha)));
}

// Unlike log(1 + exp(x)), this form neither overflows nor loses what is small.
const Value* softplus(Builder& b, const Value* x) {
  const Value* wide = b.widen(x);
  const Value* decay = b.unary(UnaryKind::Exp, b.mul(b.unary(UnaryKind::Abs, wide), -1));
  const Value* excess = b.unary(UnaryKind::Log1p, decay);
  return b.cast(b.add(b.unary(UnaryKind::Relu, wide), excess), x->dtype());
}

const Value* softsign(Builder& b, const Value* x) {
  return b.div(x, b.add(b.unary(UnaryKind::Abs, x), 1));
}

const Value* mish(Builder& b, const Value* x) {
  const Value* wide = b.widen(x);
  return b.cast(b.mul(wide, b.unary(UnaryKind::Tanh, softplus(b, wide))), x->dtype());
}

const Value* thresholded_relu(Builder& b, const Value* x, double threshold) {
  return b.select(b.less(threshold, b.widen(x)), x, 0);
}

const Value* shrink(Builder& b, const Value* x, double threshold, double bias) {
  const bool needs_double = !is_float(x->dtype()) && bit_width(x->dtype()) > 16;
  const Value* real =
      is_float(x->dtype()) ? b.widen(x) : b.cast(x, needs_double ? DType::Float64 : DType::Float32);
  const Value* is_above = b.less(threshold, real);
  const Value* upper = b.select(is_above, b.sub(real, bias), 0);
  const Value* is_below = b.less(real, -threshold);
  return b.cast(b.select(is_below, b.add(real, bias), upper), x->dtype());
}

}  // namespace offramp::ops

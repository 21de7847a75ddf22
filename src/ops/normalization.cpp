#include "ops/normalization.h"

#include "ops/window.h"

namespace offramp::ops {
namespace {

const Value* mean_square(Builder& b, const Value* x, const Axes& axes) {
  return b.reduce(ReduceKind::Mean, b.mul(x, x), axes);
}

const Value* root(Builder& b, const Value* x, double epsilon) {
  return b.unary(UnaryKind::Sqrt, b.add(x, epsilon));
}

void expect_channels(const Value* x) {
  require(x->rank() >= 2, "the input must have a batch and channels, but is {}", x->type);
}

const Value* per_channel(Builder& b, const Value* vector, const Value* x) {
  require(vector->rank() == 1, "the scale and the bias must be vectors, but one is {}",
          vector->type);
  b.symbols().unify(vector->shape()[0], x->shape()[1], "the counts of parameters and of channels");
  return b.along_axis(vector, 1, x->rank());
}

}  // namespace

Moments moments(Builder& b, const Value* x, const Axes& axes) {
  x = b.widen(x);
  const Value* mean = b.reduce(ReduceKind::Mean, x, axes);
  const Value* centred = b.sub(x, mean);
  return {mean, centred, mean_square(b, centred, axes)};
}

Values LayerNorm::decompose(Builder& b, const Values& in) const {
  const Moments x = moments(b, in[0], axes);
  const Value* normal = b.div(x.centred, root(b, x.variance, epsilon));
  const Value* scaled = b.mul(normal, b.widen(in[1]));
  return {b.cast(b.add(scaled, b.widen(in[2])), in[0]->dtype())};
}

Values RmsNorm::decompose(Builder& b, const Values& in) const {
  const Value* x = b.widen(in[0]);
  const Value* normal = b.div(x, root(b, mean_square(b, x, axes), epsilon));
  return {b.cast(b.mul(normal, b.widen(in[1])), in[0]->dtype())};
}

const Value* BatchNorm::factor(Builder& b, const Values& in, DType dtype) const {
  const Value* deviation = root(b, b.cast(in[4], dtype), epsilon);
  return b.div(b.cast(in[1], dtype), deviation);
}

Values BatchNorm::decompose(Builder& b, const Values& in) const {
  const Value* x = b.widen(in[0]);
  const auto spread = [&](const Value* vector) {
    return b.along_axis(b.cast(vector, x->dtype()), 1, x->rank());
  };
  const Value* centred = b.sub(x, spread(in[3]));
  const Value* scaled = b.mul(centred, spread(factor(b, in, x->dtype())));
  return {b.cast(b.add(scaled, spread(in[2])), in[0]->dtype())};
}

const Value* lp_normalize(Builder& b, const Value* x, const Axes& axes, std::int64_t order) {
  require(order == 1 || order == 2, "the order of the norm must be 1 or 2, but is {}", order);
  require(is_float(x->dtype()), "the input must hold floats, but is {}", x->type);
  const Value* wide = b.widen(x);
  const Value* terms = order == 1 ? b.unary(UnaryKind::Abs, wide) : b.mul(wide, wide);
  const Value* norm = b.reduce(ReduceKind::Sum, terms, axes);
  if (order == 2) norm = b.unary(UnaryKind::Sqrt, norm);
  const Value* is_zero = b.equal(norm, 0);
  return b.cast(b.select(is_zero, 0, b.div(wide, norm)), x->dtype());
}

const Value* instance_norm(Builder& b, const Value* x, const Value* scale, const Value* bias,
                           double epsilon) {
  expect_channels(x);
  const Value* planes = x->rank() == 2 ? b.unsqueeze(x, {2}) : x;
  const LayerNorm op = {axes_between(2, planes->rank()), epsilon};
  return b.reshape(
      b.call(op, {planes, per_channel(b, scale, planes), per_channel(b, bias, planes)}),
      x->shape());
}

const Value* group_norm(Builder& b, const Value* x, std::int64_t groups, const Value* scale,
                        const Value* bias, double epsilon) {
  expect_channels(x);
  require(groups > 0, "the number of groups must be positive, but is {}", groups);
  const Shape& shape = x->shape();
  const Size members = floor_div(shape[1], groups);
  b.symbols().unify(shape[1], members * groups, "the channels and those in whole groups");
  const Value* grouped =
      b.reshape(x, {shape[0], groups, members * product(std::span(shape).subspan(2))});
  const Value* ones = b.full({groups}, 1, x->dtype());
  const Value* normal = instance_norm(b, grouped, ones, b.full({groups}, 0, x->dtype()), epsilon);
  normal = b.reshape(normal, shape);
  const Value* scaled = b.mul(normal, per_channel(b, scale, x));
  return b.add(scaled, per_channel(b, bias, x));
}

const Value* local_response_norm(Builder& b, const Value* x, const LocalResponse& settings) {
  constexpr std::int64_t kMaxSize = 1 << 16;
  const auto [size, alpha, beta, bias] = settings;
  expect_channels(x);
  require(size > 0 && size <= kMaxSize, "the size must be from 1 to {}, but is {}", kMaxSize, size);

  // The channels become the rows of an image, for a window to slide down.
  Pool window;
  window.kind = PoolKind::Average;
  window.kernel = {size, 1};
  window.strides = window.dilations = {1, 1};
  window.pads_before = {(size - 1) / 2, 0};
  window.pads_after = {size / 2, 0};
  window.count_padding = true;
  const Shape& shape = x->shape();
  const Shape image = {shape[0], 1, shape[1], product(std::span(shape).subspan(2))};

  const Value* wide = b.widen(x);
  const Value* mean = b.reshape(b.call(window, {b.reshape(b.mul(wide, wide), image)}), shape);
  const Value* damping = b.binary(BinaryKind::Pow, b.add(b.mul(mean, alpha), bias), beta);
  return b.cast(b.div(wide, damping), x->dtype());
}

}  // namespace offramp::ops

#pragma once

#include <numbers>

#include "ops/builder.h"

namespace offramp::ops {

struct Softmax {
  static constexpr std::string_view name = "softmax";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    in.expect_axis(axis);
    return {in[0]};
  }

  Values decompose(Builder& b, const Values& in) const {
    const Value* x = b.widen(in[0]);
    const Value* e = b.unary(UnaryKind::Exp, b.sub(x, b.reduce(ReduceKind::Max, x, {axis})));
    return {b.cast(b.div(e, b.reduce(ReduceKind::Sum, e, {axis})), in[0]->dtype())};
  }
};

struct Gelu {
  static constexpr std::string_view name = "gelu";
  bool tanh = false;  ///< Whether to use the approximation by tanh.
  OFFRAMP_FIELDS(tanh);

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    return {in[0]};
  }

  Values decompose(Builder& b, const Values& in) const {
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
};

using ActivationOps = OpList<Softmax, Gelu>;

}  // namespace offramp::ops

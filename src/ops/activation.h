#pragma once

#include "ops/builder.h"

namespace offramp::ops {

struct Softmax {
  static constexpr std::string_view name = "softmax";
  std::int64_t axis = 0;
  OFFRAMP_FIELDS(axis);

  Facts facts() const { return kLayer; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    in.expect_axis(axis);
    return {in[0]};
  }

  Values decompose(Builder& b, const Values& in) const;
};

struct Gelu {
  static constexpr std::string_view name = "gelu";
  bool tanh = false;  ///< Whether to use the approximation by tanh.
  OFFRAMP_FIELDS(tanh);

  Facts facts() const { return kElementwise; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_float(0);
    return {in[0]};
  }

  Values decompose(Builder& b, const Values& in) const;
};

using ActivationOps = OpList<Softmax, Gelu>;

// Each of these gives its operand's type, and takes exponentials in float32 at least.

const Value* log_softmax(Builder& b, const Value* x, std::int64_t axis);

/// 1 at the first of the largest elements along the axis, and 0 elsewhere.
const Value* hardmax(Builder& b, const Value* x, std::int64_t axis);

/// x, times `slope` where it is negative.
const Value* leaky_relu(Builder& b, const Value* x, Builder::Operand slope);

/// gain * x above zero, and gain * alpha * (exp(x) - 1) below.
const Value* elu(Builder& b, const Value* x, double alpha, double gain = 1);

/// x above zero, and alpha * (exp(x / alpha) - 1) below.
const Value* celu(Builder& b, const Value* x, double alpha);

/// slope * x + offset, held between 0 and 1.
const Value* hard_sigmoid(Builder& b, const Value* x, double slope, double offset);
const Value* hard_swish(Builder& b, const Value* x);

/// x * sigmoid(alpha * x)
const Value* swish(Builder& b, const Value* x, double alpha = 1);

const Value* softplus(Builder& b, const Value* x);
const Value* softsign(Builder& b, const Value* x);
const Value* mish(Builder& b, const Value* x);

/// x where it exceeds the threshold, and else 0.
const Value* thresholded_relu(Builder& b, const Value* x, double threshold);

/// 0 within `threshold` of zero. Beyond that, x moved towards zero by `bias`.
const Value* shrink(Builder& b, const Value* x, double threshold, double bias);

}  // namespace offramp::ops

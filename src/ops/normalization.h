#pragma once

#include "ops/builder.h"

// Statistics are computed in float32 at least.

namespace offramp::ops {

/// (input, scale, bias), of one rank. The scale and the bias stretch to the input.
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  Axes axes;
  double epsilon = 1e-5;
  OFFRAMP_FIELDS(axes, epsilon);

  Facts facts() const { return kLayer; }

  Types infer(Operands& in) const {
    in.expect_count(3);
    in.expect_float(0);
    in.expect_axes(axes);
    in.expect_stretches_to(1, in[0].shape);
    in.expect_stretches_to(2, in[0].shape);
    return {{in.common_dtype(), in[0].shape}};
  }

  Values decompose(Builder& b, const Values& in) const;
};

/// (input, scale), of one rank: divides by the root of the mean square.
struct RmsNorm {
  static constexpr std::string_view name = "rms_norm";
  Axes axes;
  double epsilon = 1e-5;
  OFFRAMP_FIELDS(axes, epsilon);

  Facts facts() const { return kLayer; }

  Types infer(Operands& in) const {
    in.expect_count(2);
    in.expect_float(0);
    in.expect_axes(axes);
    in.expect_stretches_to(1, in[0].shape);
    return {{in.common_dtype(), in[0].shape}};
  }

  Values decompose(Builder& b, const Values& in) const;
};

/// (input [batch, channels, ...], scale, bias, mean, variance), the last four [channels].
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;
  OFFRAMP_FIELDS(epsilon);

  Facts facts() const { return {.suits_16_bits = true}; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Data : Role::Setting; }

  Types infer(Operands& in) const {
    in.expect_count(5);
    in.expect_float(0);
    in.expect_axis(1);
    for (std::size_t index = 1; index < in.size(); ++index) {
      in.expect_float(index);
      in.expect_rank(index, 1);
      in.equal(in[index].shape[0], in[0].shape[1], "the counts of statistics and of channels");
    }
    return {in[0]};
  }

  /// What each channel is multiplied by once its mean is taken off.
  const Value* factor(Builder& b, const Values& in, DType dtype) const;

  Values decompose(Builder& b, const Values& in) const;
};

using NormalizationOps = OpList<LayerNorm, RmsNorm, BatchNorm>;

/// The reduced axes stay in the mean and the variance.
struct Moments {
  const Value* mean;
  const Value* centred;  ///< The operand less its mean.
  const Value* variance;
};

Moments moments(Builder& b, const Value* x, const Axes& axes);

/// Divides by the L1 or L2 norm over `axes`. Where that is zero, so is the result.
const Value* lp_normalize(Builder& b, const Value* x, const Axes& axes, std::int64_t order);

// These take [batch, channels, ...], with a scale and a bias for each channel.

const Value* instance_norm(Builder& b, const Value* x, const Value* scale, const Value* bias,
                           double epsilon);
const Value* group_norm(Builder& b, const Value* x, std::int64_t groups, const Value* scale,
                        const Value* bias, double epsilon);

/// x / (bias + alpha * m) ^ beta, where m is the mean square over `size` neighbouring channels.
struct LocalResponse {
  std::int64_t size = 1;
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;
};

const Value* local_response_norm(Builder& b, const Value* x, const LocalResponse& settings);

}  // namespace offramp::ops

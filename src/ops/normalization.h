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

  Types infer(Operands& in) const {
    in.expect_count(3);
    in.expect_float(0);
    in.expect_axes(axes);
    in.expect_stretches_to(1, in[0].shape);
    in.expect_stretches_to(2, in[0].shape);
    return {{in.common_dtype(), in[0].shape}};
  }

  Values decompose(Builder& b, const Values& in) const {
    const Value* x = b.widen(in[0]);
    const Value* centred = b.sub(x, b.reduce(ReduceKind::Mean, x, axes));
    const Value* variance = b.reduce(ReduceKind::Mean, b.mul(centred, centred), axes);
    const Value* normal = b.div(centred, b.unary(UnaryKind::Sqrt, b.add(variance, epsilon)));
    const Value* scaled = b.mul(normal, b.widen(in[1]));
    return {b.cast(b.add(scaled, b.widen(in[2])), in[0]->dtype())};
  }
};

/// (input [batch, channels, ...], scale, bias, mean, variance), the last four [channels].
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;
  OFFRAMP_FIELDS(epsilon);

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
  const Value* factor(Builder& b, const Values& in, DType dtype) const {
    const Value* deviation = b.unary(UnaryKind::Sqrt, b.add(b.cast(in[4], dtype), epsilon));
    return b.div(b.cast(in[1], dtype), deviation);
  }

  Values decompose(Builder& b, const Values& in) const {
    const Value* x = b.widen(in[0]);
    const auto per_channel = [&](const Value* vector) {
      return b.along_axis(b.cast(vector, x->dtype()), 1, x->rank());
    };
    const Value* centred = b.sub(x, per_channel(in[3]));
    const Value* scaled = b.mul(centred, per_channel(factor(b, in, x->dtype())));
    return {b.cast(b.add(scaled, per_channel(in[2])), in[0]->dtype())};
  }
};

using NormalizationOps = OpList<LayerNorm, BatchNorm>;

}  // namespace offramp::ops

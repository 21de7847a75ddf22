#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

OFFRAMP_ENUM(ReduceKind, Sum, Mean, Product, Min, Max);

/// The reduced axes stay, with extent 1. Over no elements the result is the operation's identity,
/// or NaN for a mean. On bool, `Min` is "all" and `Max` is "any".
struct Reduce {
  static constexpr std::string_view name = "reduce";
  ReduceKind kind = ReduceKind::Sum;
  Axes axes;
  OFFRAMP_FIELDS(kind, axes);

  std::string label() const { return "reduce_" + to_text(kind); }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_axes(axes);
    require(in[0].dtype != DType::Bool || kind == ReduceKind::Min || kind == ReduceKind::Max,
            "{} is not defined on bool", kind);
    Type result = in[0];
    for (const std::int64_t axis : axes) result.shape[axis] = 1;
    return {result};
  }
};

using ReductionOps = OpList<Reduce>;

}  // namespace offramp::ops

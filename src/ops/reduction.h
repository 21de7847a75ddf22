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
  Facts facts() const { return {.suits_16_bits = true}; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const {
    return std::ranges::count(axes, place) == 0;
  }
  Flops flops(const Node& node) const { return node.input(0)->shape(); }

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

/// Running sums or products. An exclusive one leaves each position's own element out.
struct Cumulative {
  static constexpr std::string_view name = "cumulative";
  ReduceKind kind = ReduceKind::Sum;
  std::int64_t axis = 0;
  bool exclusive = false;
  bool reverse = false;
  OFFRAMP_FIELDS(kind, axis, exclusive, reverse);

  std::string label() const { return "cumulative_" + to_text(kind); }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place != axis; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_axis(axis);
    require(in[0].dtype != DType::Bool && (kind == ReduceKind::Sum || kind == ReduceKind::Product),
            "{} is not defined on {}", label(), in[0].dtype);
    return {in[0]};
  }
};

using ReductionOps = OpList<Reduce, Cumulative>;

// In these too the reduced axes stay. Narrow floats are accumulated in float32.

const Value* sum_of_squares(Builder& b, const Value* x, const Axes& axes);
const Value* l1_norm(Builder& b, const Value* x, const Axes& axes);
const Value* l2_norm(Builder& b, const Value* x, const Axes& axes);
const Value* log_sum(Builder& b, const Value* x, const Axes& axes);
const Value* log_sum_exp(Builder& b, const Value* x, const Axes& axes);

/// Where the `Min` or `Max` first occurs, or last, as int64. NaN counts as either.
const Value* arg_extreme(Builder& b, ReduceKind kind, const Value* x, std::int64_t axis,
                         bool last = false);

}  // namespace offramp::ops

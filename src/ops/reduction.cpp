#include "ops/reduction.h"

#include "ops/builder.h"

namespace offramp::ops {
namespace {

/// In a type that has roots and logarithms.
const Value* as_real(Builder& b, const Value* x) {
  return is_float(x->dtype()) ? b.widen(x) : b.cast(x, DType::Float64);
}

}  // namespace

const Value* sum_of_squares(Builder& b, const Value* x, const Axes& axes) {
  const Value* wide = b.widen(x);
  return b.cast(b.reduce(ReduceKind::Sum, b.mul(wide, wide), axes), x->dtype());
}

const Value* l1_norm(Builder& b, const Value* x, const Axes& axes) {
  return b.reduce(ReduceKind::Sum, b.unary(UnaryKind::Abs, x), axes);
}

const Value* l2_norm(Builder& b, const Value* x, const Axes& axes) {
  return b.cast(b.unary(UnaryKind::Sqrt, sum_of_squares(b, as_real(b, x), axes)), x->dtype());
}

const Value* log_sum(Builder& b, const Value* x, const Axes& axes) {
  const Value* sum = b.reduce(ReduceKind::Sum, as_real(b, x), axes);
  return b.cast(b.unary(UnaryKind::Log, sum), x->dtype());
}

const Value* log_sum_exp(Builder& b, const Value* x, const Axes& axes) {
  const Value* real = as_real(b, x);
  const Value* peak = b.reduce(ReduceKind::Max, real, axes);
  // Taking an infinite peak off itself would give NaN.
  const Value* shift = b.select(b.unary(UnaryKind::IsInf, peak), 0, peak);
  const Value* powers = b.unary(UnaryKind::Exp, b.sub(real, shift));
  return b.cast(b.add(log_sum(b, powers, axes), shift), x->dtype());
}

// Two reductions rather than a top-k, whose choice among ties a back end may not promise.
const Value* arg_extreme(Builder& b, ReduceKind kind, const Value* x, std::int64_t axis,
                         bool last) {
  const Value* found = b.equal(x, b.reduce(kind, x, {axis}));
  if (is_float(x->dtype())) found = b.binary(BinaryKind::Or, found, b.unary(UnaryKind::IsNan, x));
  const Size& extent = x->shape()[axis];
  b.symbols().require({1, Requirement::Relation::AtMost, extent, "the extent of a searched axis"});
  const Value* positions = b.along_axis(b.cast(b.iota(extent), DType::Int32), axis, x->rank());
  const Value* candidates = b.select(found, positions, last ? 0 : kMaxExtent);
  return b.cast(b.reduce(last ? ReduceKind::Max : ReduceKind::Min, candidates, {axis}),
                DType::Int64);
}

}  // namespace offramp::ops

#include "import/torch/operators/term.h"

#include <numbers>

namespace offramp::torch {

using ops::BinaryKind;
using ops::ReduceKind;

Builder& Term::builder_with(const Term& other) const {
  Builder* builder = builder_ != nullptr ? builder_ : other.builder_;
  invariant(builder != nullptr, "one operand of a formula is a tensor");
  return *builder;
}

Term Term::apply(BinaryKind kind, const Term& other) const {
  Builder& b = builder_with(other);
  if ((value() != nullptr ? dtype() : other.dtype()) == DType::Bool) {
    if (kind == BinaryKind::Add || kind == BinaryKind::Max) kind = BinaryKind::Or;
    if (kind == BinaryKind::Mul || kind == BinaryKind::Min) kind = BinaryKind::And;
  }
  return {b, b.binary(kind, operand_, other.operand_)};
}

Term Term::apply(ops::CompareKind kind, const Term& other) const {
  Builder& b = builder_with(other);
  return {b, b.compare(kind, operand_, other.operand_)};
}

Term Term::reduce(ReduceKind kind, const Axes& axes) const {
  if (dtype() == DType::Bool) {
    if (kind == ReduceKind::Sum) kind = ReduceKind::Max;
    if (kind == ReduceKind::Product) kind = ReduceKind::Min;
  }
  return {*builder_, builder_->reduce(kind, value(), axes)};
}

Term Term::filled(double number, DType dtype) const {
  return {*builder_, builder_->full(value()->shape(), number, dtype)};
}

Term Term::trunc() const { return where(*this < 0, ceil(), floor()); }

Term Term::is_nan() const {
  return is_float(dtype()) ? apply(ops::UnaryKind::IsNan) : filled(0, DType::Bool);
}

Term Term::is_inf() const {
  return is_float(dtype()) ? apply(ops::UnaryKind::IsInf) : filled(0, DType::Bool);
}

Term Term::bits() const {
  const int width = bit_width(dtype());
  const DType integer = width == 16 ? DType::Int16 : width == 32 ? DType::Int32 : DType::Int64;
  return {*builder_, builder_->call(ops::BitCast{integer}, {value()})};
}

Term Term::signbit() const {
  return is_float(dtype()) && bit_width(dtype()) >= 16 ? bits() < 0 : is_negative();
}

Term Term::is_negative() const {
  const Term& x = *this;
  // Only its reciprocal tells the sign of a zero.
  return is_float(dtype()) ? (x < 0) | (1 / x < 0) : x < 0;
}

Term where(const Term& condition, const Term& if_true, const Term& if_false) {
  Builder& b = *condition.builder_;
  return {b, b.select(condition.value(), if_true.operand_, if_false.operand_)};
}

Term with_sign(const Term& x, const Term& is_negative) {
  const Term magnitude = x.abs();
  return where(is_negative, -magnitude, magnitude);
}

Term atan2(const Term& y, const Term& x) {
  const Term rise = y.abs();
  const Term run = x.abs();
  // Two zeros and two infinities have no ratio.
  const Term slope = where(rise == run, (rise != 0).to(x.dtype()), rise / run);
  const Term acute = slope.apply(ops::UnaryKind::Atan);
  return with_sign(where(x.is_negative(), std::numbers::pi - acute, acute), y.is_negative());
}

Term hypot(const Term& x, const Term& y) {
  const Term longer = maximum(x.abs(), y.abs());
  const Term ratio = where(longer == 0, 0, minimum(x.abs(), y.abs()) / longer);
  return where(x.is_inf() | y.is_inf(), INFINITY, longer * (1 + ratio * ratio).sqrt());
}

Term log_add_exp(const Term& x, const Term& y) {
  // Equal infinities have no difference.
  const Term distance = where(x == y, 0, (x - y).abs());
  return maximum(x, y) + (-distance).exp().log1p();
}

}  // namespace offramp::torch

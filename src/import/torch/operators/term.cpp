#include "import/torch/operators/term.h"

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

Term Term::signbit() const {
  const int width = bit_width(dtype());
  if (!is_float(dtype()) || width < 16) return is_negative();
  const DType bits = width == 16 ? DType::Int16 : width == 32 ? DType::Int32 : DType::Int64;
  return Term(*builder_, builder_->call(ops::BitCast{bits}, {value()})) < 0;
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

Term log_add_exp(const Term& x, const Term& y) {
  // Equal infinities have no difference.
  const Term distance = where(x == y, 0, (x - y).abs());
  return maximum(x, y) + (-distance).exp().log1p();
}

}  // namespace offramp::torch

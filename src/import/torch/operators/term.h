#pragma once

#include "ops/builder.h"

namespace offramp::torch {

/// A tensor in a formula, which reads as it would in PyTorch: `where(x < 0, x.exp() - 1, x)`.
///
/// Nothing is promoted: the tensors of one operation have one type, and a number takes it too.
/// On bools, `+` and `max` are "or", and `*` and `min` are "and".
class Term {
 public:
  Term(Builder& b, const Value* value) : builder_(&b), operand_(value) {}
  Term(double number) : operand_(number) {}  // NOLINT(google-explicit-constructor)

  const Value* value() const { return operand_.value; }
  DType dtype() const { return value()->dtype(); }

  Term to(DType dtype) const { return {*builder_, builder_->cast(value(), dtype)}; }
  Term apply(ops::UnaryKind kind) const { return {*builder_, builder_->unary(kind, value())}; }
  Term apply(ops::BinaryKind kind, const Term& other) const;
  Term apply(ops::CompareKind kind, const Term& other) const;

  /// The reduced axes stay.
  Term reduce(ops::ReduceKind kind, const Axes& axes) const;
  Term sum(const Axes& axes) const { return reduce(ops::ReduceKind::Sum, axes); }

  /// A number for each element.
  Term filled(double number, DType dtype) const;

  Term abs() const { return apply(ops::UnaryKind::Abs); }
  Term ceil() const { return apply(ops::UnaryKind::Ceil); }
  Term exp() const { return apply(ops::UnaryKind::Exp); }
  Term floor() const { return apply(ops::UnaryKind::Floor); }
  Term log() const { return apply(ops::UnaryKind::Log); }
  Term log1p() const { return apply(ops::UnaryKind::Log1p); }
  Term round() const { return apply(ops::UnaryKind::Round); }
  Term sqrt() const { return apply(ops::UnaryKind::Sqrt); }
  Term trunc() const;

  /// A float's, as a signed integer.
  Term bits() const;

  /// These take any type.
  Term is_nan() const;
  Term is_inf() const;
  Term signbit() const;

  /// As `signbit`, but false for any NaN. It is arithmetic, which more back ends have.
  Term is_negative() const;

  friend Term where(const Term& condition, const Term& if_true, const Term& if_false);

 private:
  Builder& builder_with(const Term& other) const;

  Builder* builder_ = nullptr;
  Builder::Operand operand_;
};

Term where(const Term& condition, const Term& if_true, const Term& if_false);

inline Term operator-(const Term& x) { return x.apply(ops::UnaryKind::Neg); }
inline Term operator~(const Term& x) { return x.apply(ops::UnaryKind::Not); }
inline Term operator+(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Add, y); }
inline Term operator-(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Sub, y); }
inline Term operator*(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Mul, y); }
inline Term operator/(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Div, y); }
inline Term operator&(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::And, y); }
inline Term operator|(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Or, y); }
inline Term operator^(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Xor, y); }
inline Term minimum(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Min, y); }
inline Term maximum(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Max, y); }
inline Term power(const Term& x, const Term& y) { return x.apply(ops::BinaryKind::Pow, y); }

inline Term operator==(const Term& x, const Term& y) { return x.apply(ops::CompareKind::Equal, y); }
inline Term operator!=(const Term& x, const Term& y) { return ~(x == y); }
inline Term operator<(const Term& x, const Term& y) { return x.apply(ops::CompareKind::Less, y); }
inline Term operator>(const Term& x, const Term& y) { return y < x; }
inline Term operator<=(const Term& x, const Term& y) {
  return x.apply(ops::CompareKind::LessEqual, y);
}
inline Term operator>=(const Term& x, const Term& y) { return y <= x; }

/// The magnitude of `x`, with that sign.
Term with_sign(const Term& x, const Term& is_negative);

Term atan2(const Term& y, const Term& x);
Term hypot(const Term& x, const Term& y);

/// log(exp(x) + exp(y)), without overflow.
Term log_add_exp(const Term& x, const Term& y);

}  // namespace offramp::torch

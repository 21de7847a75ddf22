#pragma once

#include "import/torch/operators/term.h"

// Functions of complex numbers, as formulas of their parts.

namespace offramp::torch {

struct Complex {
  Term real;
  Term imaginary;

  /// `x` may be real.
  static Complex of(Builder& b, const Value* x);
  const Value* value(Builder& b) const;
};

Complex polar(const Term& length, const Term& angle);

Term operator==(const Complex& x, const Complex& y);
Complex operator/(const Complex& x, const Complex& y);
Complex power(const Complex& x, const Complex& y);

using ComplexFunction = Complex (*)(const Complex&);

/// With the principal branch. Null for a kind that has no such function.
ComplexFunction complex_function(ops::UnaryKind kind);

}  // namespace offramp::torch

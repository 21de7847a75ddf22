#include "import/torch/complex/functions.h"

#include "import/torch/complex/complex.h"
#include "ops/pairs.h"

namespace offramp::torch {
namespace {

using enum ops::UnaryKind;

Complex operator*(const Complex& x, const Complex& y) {
  return {x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real};
}

Complex where(const Term& condition, const Complex& if_true, const Complex& if_false) {
  return {where(condition, if_true.real, if_false.real),
          where(condition, if_true.imaginary, if_false.imaginary)};
}

Complex times_i(const Complex& z) { return {-z.imaginary, z.real}; }
Complex over_i(const Complex& z) { return {z.imaginary, -z.real}; }
Term magnitude(const Complex& z) { return hypot(z.real, z.imaginary); }

Complex reciprocal(const Complex& z) { return Complex{1, 0} / z; }

Complex sign(const Complex& z) {
  const Term length = magnitude(z);
  return where(length == 0, z, {z.real / length, z.imaginary / length});
}

// A real argument has a real result, even an infinite one.
Complex exp(const Complex& z) {
  const Complex result = polar(z.real.exp(), z.imaginary);
  return {result.real, where(z.imaginary == 0, z.imaginary, result.imaginary)};
}

Complex expm1(const Complex& z) {
  const Term half_sine = (z.imaginary / 2).apply(Sin);
  return {z.real.apply(Expm1) * z.imaginary.apply(Cos) - 2 * half_sine * half_sine,
          exp(z).imaginary};
}

Complex log(const Complex& z) { return {magnitude(z).log(), atan2(z.imaginary, z.real)}; }

Complex log1p(const Complex& z) {
  const Complex plain = log({z.real + 1, z.imaginary});
  const Term near_zero = (z.real * (z.real + 2) + z.imaginary * z.imaginary).log1p() / 2;
  return {where(magnitude(z) < 0.5, near_zero, plain.real), plain.imaginary};
}

// The larger part is a sum, and the smaller follows from it, so nothing cancels.
Complex sqrt(const Complex& z) {
  const Term larger = (magnitude(z) / 2 + z.real.abs() / 2).sqrt();
  const Term smaller = where(larger == 0, 0, z.imaginary.abs() / (2 * larger));
  const Complex root = where(z.real < 0, {smaller, larger}, Complex{larger, smaller});
  return {root.real, with_sign(root.imaginary, z.imaginary.is_negative())};
}

Complex sigmoid(const Complex& z) {
  const Complex decay = exp({-z.real, -z.imaginary});
  return where(decay.real.is_inf(), {0, 0}, reciprocal({decay.real + 1, decay.imaginary}));
}

Complex sinh(const Complex& z) {
  return {z.real.apply(Sinh) * z.imaginary.apply(Cos), z.real.apply(Cosh) * z.imaginary.apply(Sin)};
}

Complex cosh(const Complex& z) {
  return {z.real.apply(Cosh) * z.imaginary.apply(Cos), z.real.apply(Sinh) * z.imaginary.apply(Sin)};
}

Complex tanh(const Complex& z) {
  const Complex parts = {z.real.apply(Tanh), z.imaginary.apply(Tan)};
  return parts / Complex{z.real.filled(1, z.real.dtype()), parts.real * parts.imaginary};
}

}  // namespace

Complex Complex::of(Builder& b, const Value* x) {
  if (!is_complex(x)) return {{b, x}, {b, b.scalar(0, x->dtype())}};
  return {{b, real_part(b, x)}, {b, ops::pairs::imaginary_part(b, to_pairs(b, x))}};
}

const Value* Complex::value(Builder& b) const {
  return from_pairs(b, ops::pairs::join(b, real.value(), imaginary.value()));
}

Complex polar(const Term& length, const Term& angle) {
  return {length * angle.apply(Cos), length * angle.apply(Sin)};
}

Term operator==(const Complex& x, const Complex& y) {
  return (x.real == y.real) & (x.imaginary == y.imaginary);
}

// The divisor is scaled first, so that its square cannot overflow.
Complex operator/(const Complex& x, const Complex& y) {
  const Term scale = maximum(y.real.abs(), y.imaginary.abs());
  const Complex unit = where(scale == 0, {1, 0}, Complex{y.real / scale, -y.imaginary / scale});
  const Term divisor = (unit.real * unit.real + unit.imaginary * unit.imaginary) * scale;
  const Complex dividend = x * unit;
  return {dividend.real / divisor, dividend.imaginary / divisor};
}

Complex power(const Complex& x, const Complex& y) {
  const Complex of_zero = {power(0, y.real), 0};
  return where(x == Complex{0, 0}, of_zero, exp(y * log(x)));
}

ComplexFunction complex_function(ops::UnaryKind kind) {
  switch (kind) {
    case Sign: return sign;
    case Reciprocal: return reciprocal;
    case Sqrt: return sqrt;
    case Exp: return exp;
    case Expm1: return expm1;
    case Log: return log;
    case Log1p: return log1p;
    case Sigmoid: return sigmoid;
    case Sinh: return sinh;
    case Cosh: return cosh;
    case Tanh: return tanh;
    case Sin: return [](const Complex& z) { return over_i(sinh(times_i(z))); };
    case Cos: return [](const Complex& z) { return cosh(times_i(z)); };
    case Tan: return [](const Complex& z) { return over_i(tanh(times_i(z))); };
    default: return nullptr;
  }
}

}  // namespace offramp::torch

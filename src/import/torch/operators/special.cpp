// The gamma function and its relatives, the tails of the normal distribution, and Bessel's I.

#include <array>
#include <cmath>
#include <numbers>

#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/series.h"

namespace offramp::torch {
namespace {

using ops::UnaryKind;
using std::numbers::pi;
using std::numbers::sqrt2;

/// The asymptotic series hold from here on, and recurrences lead here.
constexpr int kShift = 10;

/// Those of the even numbers from 2 on, as many as the type of `x` needs.
std::span<const double> bernoulli_numbers(const Term& x) {
  static constexpr std::array kNumbers = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                          5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  return std::span(kNumbers).first(x.dtype() == DType::Float64 ? kNumbers.size() : 3);
}

/// The sum over even n of B(n) / divisor(n) / z^(n - 2).
Term bernoulli_series(const Term& z, double (*divisor)(double n)) {
  std::vector<double> terms;
  for (const double number : bernoulli_numbers(z)) {
    terms.push_back(number / divisor(2 * static_cast<double>(terms.size() + 1)));
  }
  return polynomial(1 / (z * z), terms);
}

/// pi x, less the multiple of pi that would cost it digits.
Term reduced_arc(const Term& x) { return (x - x.round()) * pi; }

Term log_gamma(const Term& x) {
  const Term y = where(x < 0, 1 - x, x.abs());
  const Term small = minimum(y, kShift);
  Term rising = small;
  for (int k = 1; k < kShift; ++k) rising = rising * (small + k);
  const Term z = where(y < kShift, y + kShift, y);
  const Term stirling = (z - 0.5) * (z.log() - 1) + (std::log(2 * pi) - 1) / 2 +
                        bernoulli_series(z, [](double n) { return n * (n - 1); }) / z;
  const Term direct = where((y == 1) | (y == 2), 0, stirling - where(y < kShift, rising.log(), 0));
  const Term mirrored = std::log(pi) - reduced_arc(x).apply(UnaryKind::Sin).abs().log() - direct;
  return where(x.is_inf(), INFINITY, where(x < 0, mirrored, direct));
}

Term digamma(const Term& x) {
  const Term y = where(x < 0, 1 - x, x);
  const Term z = y + kShift;
  Term sum = z.log() - (0.5 + bernoulli_series(z, [](double n) { return n; }) / z) / z;
  for (int k = kShift - 1; k > 0; --k) sum = sum - 1 / (y + k);
  sum = sum - 1 / y;
  const Term arc = reduced_arc(x);
  return where(x < 0, where(arc == 0, NAN, sum - pi / arc.apply(UnaryKind::Tan)), sum);
}

/// Hurwitz's, for a positive `q`, by Euler and Maclaurin's formula.
Term zeta_of_positive(const Term& s, const Term& q) {
  const Term z = q + kShift;
  const Term last = power(z, -s);
  Term sum = power(z, 1 - s) / (s - 1) + last / 2;
  Term factor = last * s / z / 2;
  double n = 2;
  for (const double number : bernoulli_numbers(q)) {
    sum = sum + factor * number;
    factor = factor * (s + (n - 1)) * (s + n) / (z * z * ((n + 1) * (n + 2)));
    n += 2;
  }
  for (int k = kShift - 1; k >= 0; --k) sum = sum + power(q + k, -s);
  return sum;
}

// The terms of a negative `q` are those from its fraction on, and some on the other side of 0.
Term zeta(const Term& s, const Term& q) {
  const Term fraction = q - q.floor();
  const Term direct = zeta_of_positive(s, where(q < 0, fraction, q));
  const Term before = zeta_of_positive(s, 1 - fraction) - zeta_of_positive(s, 1 - q);
  const Term mirrored = where(s == s.floor(), direct + power(-1, s) * before, NAN);
  const Term sum = where(q <= 0, where(fraction == 0, INFINITY, mirrored), direct);
  return where(s == 1, INFINITY, where(s < 1, NAN, sum));
}

const Value* polygamma(Builder& b, Call& call) {
  const auto n = static_cast<double>(call.integer("n"));
  require(n >= 0, "n must not be negative");
  Promotion in(b, call, {"self"});
  const Term x(b, in.to_float().wide(0));
  if (n == 0) return in.finish(digamma(x).value());
  const Term sum = zeta({b, b.scalar(n + 1, x.dtype())}, x);
  return in.finish((sum * (std::pow(-1, n + 1) * std::tgamma(n + 1))).value());
}

const Value* multivariate_log_gamma(Builder& b, Call& call) {
  const std::int64_t order = call.integer("p");
  require(order >= 1, "p must be at least 1");
  Promotion in(b, call, {"self"});
  const Value* given = in.to_float().wide(0);
  const Axes last = {given->rank()};
  const Term halves = Term(b, b.iota(order)).to(given->dtype()) / 2;
  const Term sum = log_gamma(Term(b, b.unsqueeze(given, last)) - halves).sum(last);
  const double constant = static_cast<double>(order) * static_cast<double>(order - 1) / 4;
  return in.finish(b.squeeze((sum + constant * std::log(pi)).value(), last));
}

/// exp(x^2) erfc(x), for x >= 0. Times x + c it is bounded, and it is smooth in c / (x + c).
Term scaled_tail(const Term& x) {
  constexpr double kScale = 3;
  const Term ratio = kScale / (x + kScale);
  return ratio * fitted(ratio, 0, 1, [](double at) {
           const long double y = kScale / at - kScale;
           const long double u = 1 / (2 * y * y);
           const long double far =
               (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))) / y / std::sqrt(pi);
           return static_cast<double>((y > 100 ? far : std::exp(y * y) * std::erfc(y)) / at);
         });
}

Term erfc(const Term& x) {
  const Term tail = scaled_tail(x.abs()) * (-x * x).exp();
  return where(x < 0, 2 - tail, tail);
}

Term erfcx(const Term& x) {
  const Term tail = scaled_tail(x.abs());
  return where(x < 0, 2 * (x * x).exp() - tail, tail);
}

Term log_ndtr(const Term& x) {
  const Term tail = scaled_tail(x.abs() / sqrt2) / 2;
  const Term exponent = x * x / -2;
  return where(x < 0, tail.log() + exponent, (-tail * exponent.exp()).log1p());
}

/// erfinv(x) / x, where w = -log(1 - x^2).
double erfinv_ratio(double w) {
  const long double x = std::sqrt(-std::expm1(static_cast<long double>(-w)));
  const long double tail = std::exp(static_cast<long double>(-w)) / (1 + x);
  long double low = 0;
  long double high = 32;
  for (int step = 0; step < 80; ++step) {
    const long double middle = (low + high) / 2;
    (std::erfc(middle) > tail ? low : high) = middle;
  }
  return static_cast<double>(low / x);
}

/// `tail` is 1 - |x|, which a caller may know better.
Term inverse_erf(const Term& x, const Term& tail) {
  constexpr double kSeam = 6;
  const Term w = -(tail * (2 - tail)).log();
  const Term central = fitted(minimum(w, kSeam), 0, kSeam, erfinv_ratio);
  const double largest = x.dtype() == DType::Float64 ? 745 : 104;
  const Term far = w.sqrt() * fitted(w.log(), std::log(kSeam), std::log(largest), [](double at) {
                     return erfinv_ratio(std::exp(at)) / std::exp(at / 2);
                   });
  return x * where(w < kSeam, central, where(tail == 0, INFINITY, far));
}

Term erfinv(const Term& x) { return inverse_erf(x, 1 - x.abs()); }
Term ndtri(const Term& p) { return inverse_erf(2 * p - 1, 2 * minimum(p, 1 - p)) * sqrt2; }

/// exp(-x) I(x), by the trapezoid rule on its integral, which is periodic.
double scaled_bessel_integral(int order, double x) {
  const auto count = static_cast<int>(32 + 8 * std::sqrt(x));
  long double sum = 0;
  for (int node = 0; node < count; ++node) {
    const long double half = std::numbers::pi_v<long double> * (node + 0.5L) / count / 2;
    sum += std::exp(-2 * x * std::pow(std::sin(half), 2)) * std::cos(2 * order * half);
  }
  return static_cast<double>(sum / count);
}

/// For the orders 0 and 1.
template <int Order>
Term scaled_bessel(const Term& x) {
  constexpr double kSeam = 8;
  const Term y = x.abs();
  // These factors keep what is fitted of one magnitude.
  const Term near = fitted(y, 0, kSeam, [](double at) {
    return scaled_bessel_integral(Order, at) * (Order == 0 ? at + 2 : (at + 2) * (at + 2) / at);
  });
  const Term far = fitted(1 / y, 0, 1 / kSeam, [](double at) {
    return scaled_bessel_integral(Order, 1 / at) / std::sqrt(at);
  });
  if (Order == 0) return where(y < kSeam, near / (y + 2), far / y.sqrt());
  return where(y < kSeam, near * x / ((y + 2) * (y + 2)), with_sign(far / y.sqrt(), x < 0));
}

template <int Order>
Term bessel(const Term& x) {
  return scaled_bessel<Order>(x) * x.abs().exp();
}

const Value* kaiser_window(Builder& b, Call& call) {
  call.ignore("dtype");
  const DType dtype = compute_type(call.result_dtype());
  const Size length = call.size("window_length");
  const Term beta(b, b.scalar(std::abs(call.real("beta", 12)), dtype));
  const Term span(b, Scalar(call.flag("periodic", true) ? length : length - 1).tensor(b, dtype));
  const Term offset = 2 * Term(b, b.iota(length)).to(dtype) / span - 1;
  const Term x = beta * (1 - offset * offset).sqrt();
  const Term window = scaled_bessel<0>(x) / scaled_bessel<0>(beta) * (x - beta).exp();
  return where(Term(b, b.size(length)) == 1, 1, window).to(call.result_dtype()).value();
}

}  // namespace

void add_special_functions(Importers& table) {
  add_aliases(table, {"lgamma", "special_gammaln"}, real_formula(log_gamma));
  add_aliases(table, {"mvlgamma", "special_multigammaln"}, multivariate_log_gamma);
  add_aliases(table, {"digamma", "special_digamma", "special_psi"}, real_formula(digamma));
  add_aliases(table, {"polygamma", "special_polygamma"}, polygamma);
  table.add("special_zeta", real_formula(zeta));

  add_aliases(table, {"erfc", "special_erfc"}, real_formula(erfc));
  table.add("special_erfcx", real_formula(erfcx));
  table.add("special_log_ndtr", real_formula(log_ndtr));
  add_aliases(table, {"erfinv", "special_erfinv"}, real_formula(erfinv));
  table.add("special_ndtri", real_formula(ndtri));

  add_aliases(table, {"i0", "special_i0", "special_modified_bessel_i0"}, real_formula(bessel<0>));
  add_aliases(table, {"special_i1", "special_modified_bessel_i1"}, real_formula(bessel<1>));
  table.add("special_i0e", real_formula(scaled_bessel<0>));
  table.add("special_i1e", real_formula(scaled_bessel<1>));
  table.add("kaiser_window", kaiser_window);
}

}  // namespace offramp::torch

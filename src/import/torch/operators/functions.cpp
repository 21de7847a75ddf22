// Functions of one operand.

#include <cmath>
#include <numbers>

#include "import/torch/complex/complex.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"

namespace offramp::torch {
namespace {

using ops::UnaryKind;
using std::numbers::pi;

SingleImporter same_type(UnaryKind kind) {
  return [kind](Builder& b, Call& call) { return b.unary(kind, call.self()); };
}

/// These give floats on integers too.
SingleImporter real(UnaryKind kind) {
  return [kind](Builder& b, Call& call) {
    return b.unary(kind, Promotion(b, call, {"self"}).to_float().narrow(0));
  };
}

/// Integers are whole already.
SingleImporter rounding(Term (Term::*rounded)() const) {
  return [rounded](Builder& b, Call& call) {
    const Term x(b, call.self());
    return (is_float(x.dtype()) ? (x.*rounded)() : x).value();
  };
}

const Value* round(Builder& b, Call& call) {
  const auto decimals = static_cast<double>(call.integer("decimals", 0));
  if (decimals == 0) return rounding(&Term::round)(b, call);
  const Term x(b, b.widen(call.self()));
  const double scale = std::pow(10, std::abs(decimals));
  const Term result = decimals > 0 ? (x * scale).round() / scale : (x / scale).round() * scale;
  return result.to(call.self()->dtype()).value();
}

const Value* sign(Builder& b, Call& call) {
  const Term x(b, call.self());
  if (x.dtype() == DType::Bool) return x.value();
  const Term sign = x.apply(UnaryKind::Sign);
  return (is_float(x.dtype()) ? where(x.is_nan(), 0, sign) : sign).value();
}

const Value* logit(Builder& b, Call& call) {
  Promotion in(b, call, {"self"});
  Term x(b, in.to_float().wide(0));
  if (const double margin = call.real("eps", -1); margin >= 0) {
    x = where(x < margin, margin, minimum(x, 1 - margin));
  }
  return in.finish((x / (1 - x)).log().value());
}

/// Models take the floor of a logarithm, so that of a power of the base must be whole.
Term logarithm(const Term& x, double base) {
  const Term estimate = x.log() / std::log(base);
  if (is_complex(x.value())) return estimate;
  const Term whole = estimate.round();
  return where(power(base, whole) == x, whole, estimate);
}

Term entropy(const Term& x) { return where(x < 0, -INFINITY, where(x == 0, 0, -x * x.log())); }

Term normal_distribution(const Term& x) {
  return ((x / std::numbers::sqrt2).apply(UnaryKind::Erf) + 1) * 0.5;
}

Term sinc(const Term& x) {
  const Term arc = x * pi;
  return where(x == 0, 1, arc.apply(UnaryKind::Sin) / arc);
}

}  // namespace

void add_functions(Importers& table) {
  add_aliases(table, {"abs", "absolute"}, same_type(UnaryKind::Abs));
  add_aliases(table, {"neg", "negative"}, same_type(UnaryKind::Neg));
  table.add("bitwise_not", same_type(UnaryKind::Not));
  add_aliases(table, {"sign", "sgn"}, sign);
  add_aliases(table, {"positive", "resolve_conj", "resolve_neg"},
              [](Builder& /*b*/, Call& call) { return call.self(); });

  table.add("ceil", rounding(&Term::ceil));
  table.add("floor", rounding(&Term::floor));
  add_aliases(table, {"trunc", "fix"}, rounding(&Term::trunc));
  add_aliases(table, {"round", "special_round"}, round);
  table.add("frac", real_formula([](const Term& x) { return x - x.trunc(); }));

  table.add("reciprocal", real(UnaryKind::Reciprocal));
  table.add("sqrt", real(UnaryKind::Sqrt));
  table.add("rsqrt",
            real_formula([](const Term& x) { return x.sqrt().apply(UnaryKind::Reciprocal); }));
  table.add("exp", real(UnaryKind::Exp));
  add_aliases(table, {"exp2", "special_exp2"},
              real_formula([](const Term& x) { return power(2, x); }));
  add_aliases(table, {"expm1", "special_expm1"}, real(UnaryKind::Expm1));
  table.add("log", real(UnaryKind::Log));
  add_aliases(table, {"log1p", "special_log1p"}, real(UnaryKind::Log1p));
  table.add("log2", real_formula([](const Term& x) { return logarithm(x, 2); }));
  table.add("log10", real_formula([](const Term& x) { return logarithm(x, 10); }));
  add_aliases(table, {"sigmoid", "special_expit"}, real(UnaryKind::Sigmoid));
  add_aliases(table, {"logit", "special_logit"}, logit);
  add_aliases(table, {"erf", "special_erf"}, real(UnaryKind::Erf));
  table.add("special_entr", real_formula(entropy));
  table.add("special_ndtr", real_formula(normal_distribution));

  table.add("sin", real(UnaryKind::Sin));
  table.add("cos", real(UnaryKind::Cos));
  table.add("tan", real(UnaryKind::Tan));
  table.add("sinh", real(UnaryKind::Sinh));
  table.add("cosh", real(UnaryKind::Cosh));
  table.add("tanh", real(UnaryKind::Tanh));
  add_aliases(table, {"asin", "arcsin"}, real(UnaryKind::Asin));
  add_aliases(table, {"acos", "arccos"}, real(UnaryKind::Acos));
  add_aliases(table, {"atan", "arctan"}, real(UnaryKind::Atan));
  add_aliases(table, {"asinh", "arcsinh"}, real(UnaryKind::Asinh));
  add_aliases(table, {"acosh", "arccosh"}, real(UnaryKind::Acosh));
  add_aliases(table, {"atanh", "arctanh"}, real(UnaryKind::Atanh));
  add_aliases(table, {"sinc", "special_sinc"}, real_formula(sinc));
  table.add("deg2rad", real_formula([](const Term& x) { return x * (pi / 180); }));
  table.add("rad2deg", real_formula([](const Term& x) { return x * (180 / pi); }));
}

}  // namespace offramp::torch

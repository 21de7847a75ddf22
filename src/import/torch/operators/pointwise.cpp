// Arithmetic on two or three operands.

#include "import/torch/operators/pointwise.h"

#include <cmath>
#include <numbers>

#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"

namespace offramp::torch {
namespace {

using ops::BinaryKind;

std::optional<double> literal(const TensorOrScalar& operand) {
  const auto* number = std::get_if<Scalar>(&operand);
  return number != nullptr ? number->known_real() : std::nullopt;
}

const Value* combine(Builder& b, const Promotion& in, BinaryKind kind) {
  const Term x(b, in.exact(0));
  return in.finish(x.apply(kind, {b, in.exact(1)}).value());
}

SingleImporter binary(BinaryKind kind) {
  return [kind](Builder& b, Call& call) { return combine(b, {b, call, {"self", "other"}}, kind); };
}

/// left + alpha * right, or their difference.
SingleImporter scaled(BinaryKind kind, const char* left = "self", const char* right = "other") {
  return [=](Builder& b, Call& call) {
    const Promotion in(b, call, {left, right});
    const Scalar alpha = call.scalar("alpha", 1);
    if (alpha.known_real() == 1) return combine(b, in, kind);
    const Term x(b, in.wide(0));
    const Term factor(b, alpha.tensor(b, x.dtype()));
    return in.finish(x.apply(kind, Term(b, in.wide(1)) * factor).value());
  };
}

/// Scaling by a power of two rounds nothing, so that remainder needs no operator of its own,
/// which accelerators lack.
bool has_plain_remainder(const Promotion& in) {
  const double divisor = std::abs(literal(in.given(1)).value_or(0));
  int exponent = 0;
  return is_float(in.dtype()) && divisor >= 1 && std::frexp(divisor, &exponent) == 0.5;
}

SingleImporter remainder(BinaryKind kind) {
  return [kind](Builder& b, Call& call) {
    const Promotion in(b, call, {"self", "other"});
    const Term x(b, b.widen(in.narrow(0)));
    const Term y(b, b.widen(in.narrow(1)));
    if (!has_plain_remainder(in)) return in.finish(x.apply(kind, y).value());
    const Term quotient = kind == BinaryKind::Rem ? (x / y).trunc() : (x / y).floor();
    return in.finish((x - quotient * y).value());
  };
}

const Value* floor_divide(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  if (!is_float(in.dtype())) return combine(b, in, BinaryKind::FloorDiv);
  const Term x(b, in.wide(0));
  const Term y(b, in.wide(1));
  // As in Python, 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
  const Term quotient = x / y;
  const Term rest =
      has_plain_remainder(in) ? x - quotient.trunc() * y : x.apply(BinaryKind::Rem, y);
  const Term towards_zero = ((x - rest) / y).round();
  const Term is_above = (rest != 0) & ((rest < 0) ^ (y < 0));
  return in.finish(where(y == 0, quotient, towards_zero - is_above.to(x.dtype())).value());
}

const Value* divide(Builder& b, Call& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (mode == "floor") return floor_divide(b, call);
  Promotion in(b, call, {"self", "other"});
  if (mode.empty()) return combine(b, in.to_float(), BinaryKind::Div);
  require(mode == "trunc", "the rounding mode {} is unknown", in_quotes(mode));
  const Term quotient(b, combine(b, in, BinaryKind::Div));
  return (is_float(in.dtype()) ? quotient.trunc() : quotient).value();
}

const Value* pow(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "exponent"});
  const std::optional<double> exponent = literal(in.given(1));
  if (exponent == 1) return in.narrow(0);
  if (exponent == 2) return b.mul(in.narrow(0), in.narrow(0));
  const Term x(b, in.wide(0));
  if (in.dtype() == DType::Bool) return (x | ~Term(b, in.narrow(1))).value();
  if (exponent == 3) return in.finish((x * x * x).value());
  if (exponent == 0.5) return in.finish(x.sqrt().value());
  if (exponent == -0.5) return in.finish((1 / x.sqrt()).value());
  return in.finish(power(x, {b, in.wide(1)}).value());
}

const Value* float_power(Builder& b, Call& call) {
  const Value* base = as_tensor(b, call.operand("self"), DType::Float64);
  return b.binary(BinaryKind::Pow, base, as_tensor(b, call.operand("exponent"), DType::Float64));
}

const Value* square(Builder& b, Call& call) {
  const Value* x = call.self();
  if (x->dtype() == DType::Bool) return b.cast(x, DType::Int64);
  return b.mul(x, x);
}

/// self + value * tensor1 * tensor2, or the same with a quotient.
SingleImporter add_combined(BinaryKind kind) {
  return [kind](Builder& b, Call& call) {
    const Promotion in(b, call, {"self", "tensor1", "tensor2"});
    const Scalar factor = call.scalar("value", 1);
    Term first(b, in.wide(1));
    if (factor.known_real() != 1) first = first * Term(b, factor.tensor(b, first.dtype()));
    const Term change = first.apply(kind, {b, in.wide(2)});
    return in.finish((Term(b, in.wide(0)) + change).value());
  };
}

const Value* lerp(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "end", "weight"});
  const Term start(b, in.wide(0));
  const Term end(b, in.wide(1));
  const Term weight(b, in.wide(2));
  // From the nearer end, so that each end is met exactly.
  const Term span = end - start;
  const Term result = where(weight.abs() < 0.5, start + weight * span, end - (1 - weight) * span);
  return in.finish(result.value());
}

// A cast need not keep the sign of a NaN, so that is read in the operand's own type.
const Value* copysign(Builder& b, Call& call) {
  Promotion in(b, call, {"self", "other"});
  const Term x(b, in.to_float().wide(0));
  const Term y(b, call.is_tensor("other") ? call.tensor("other") : in.wide(1));
  return in.finish(with_sign(x, y.signbit()).value());
}

Term log_add_exp2(const Term& x, const Term& y) {
  const Term distance = where(x == y, 0, (x - y).abs());
  return maximum(x, y) + power(2, -distance).log1p() * std::numbers::log2e;
}

Term ldexp(const Term& x, const Term& y) { return x * power(2, y); }
Term xlogy(const Term& x, const Term& y) { return where((x == 0) & ~y.is_nan(), 0, x * y.log()); }

Term xlog1py(const Term& x, const Term& y) {
  return where((x == 0) & ~y.is_nan(), 0, x * y.log1p());
}

}  // namespace

SingleImporter real_formula(Term (*formula)(const Term&)) {
  return [formula](Builder& b, Call& call) {
    Promotion in(b, call, {"self"});
    return in.finish(formula({b, in.to_float().wide(0)}).value());
  };
}

SingleImporter real_formula(Term (*formula)(const Term&, const Term&)) {
  return [formula](Builder& b, Call& call) {
    Promotion in(b, call, {"self", "other"});
    const Term x(b, in.to_float().wide(0));
    return in.finish(formula(x, {b, in.wide(1)}).value());
  };
}

void add_pointwise(Importers& table) {
  table.add("add", scaled(BinaryKind::Add));
  add_aliases(table, {"sub", "subtract"}, scaled(BinaryKind::Sub));
  table.add("rsub", scaled(BinaryKind::Sub, "other", "self"));
  add_aliases(table, {"mul", "multiply"}, binary(BinaryKind::Mul));
  add_aliases(table, {"div", "divide", "true_divide"}, divide);
  table.add("floor_divide", floor_divide);
  table.add("fmod", remainder(BinaryKind::Rem));
  table.add("remainder", remainder(BinaryKind::Mod));
  table.add("pow", pow);
  table.add("float_power", float_power);
  table.add("square", square);
  table.add("addcdiv", add_combined(BinaryKind::Div));
  table.add("addcmul", add_combined(BinaryKind::Mul));
  table.add("lerp", lerp);

  add_aliases(table, {"bitwise_and", "__and__"}, binary(BinaryKind::And));
  add_aliases(table, {"bitwise_or", "__or__"}, binary(BinaryKind::Or));
  add_aliases(table, {"bitwise_xor", "__xor__"}, binary(BinaryKind::Xor));
  add_aliases(table, {"bitwise_left_shift", "__lshift__"}, binary(BinaryKind::ShiftLeft));
  add_aliases(table, {"bitwise_right_shift", "__rshift__"}, binary(BinaryKind::ShiftRight));

  add_aliases(table, {"atan2", "arctan2"}, real_formula(atan2));
  table.add("copysign", copysign);
  table.add("hypot", real_formula(hypot));
  table.add("ldexp", real_formula(ldexp));
  table.add("logaddexp", real_formula(log_add_exp));
  table.add("logaddexp2", real_formula(log_add_exp2));
  add_aliases(table, {"xlogy", "special_xlogy"}, real_formula(xlogy));
  table.add("special_xlog1py", real_formula(xlog1py));

  add_activations(table);
  add_broadcasts(table);
  add_comparisons(table);
  add_functions(table);
}

}  // namespace offramp::torch

// The operators that make complex tensors and take them apart.

#include "import/torch/complex/complex.h"

#include <numbers>

#include "import/torch/complex/functions.h"
#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"

namespace offramp::torch {
namespace {

const Value* complex_operand(Call& call) {
  require(is_complex(call.self()), "its operand must be complex");
  return call.self();
}

const Value* from_parts(Builder& b, Call& call) {
  return Complex{{b, call.tensor("real")}, {b, call.tensor("imag")}}.value(b);
}

const Value* from_polar(Builder& b, Call& call) {
  return polar({b, call.tensor("abs")}, {b, call.tensor("angle")}).value(b);
}

const Value* angle(Builder& b, Call& call) {
  Promotion in(b, call, {"self"});
  const Value* given = in.to_float().wide(0);
  const auto [x, y] = Complex::of(b, given);
  if (is_complex(given)) return in.finish(atan2(y, x).value());
  return in.finish(where(x < 0, std::numbers::pi, where(x.is_nan(), x, 0)).value());
}

const Value* is_real(Builder& b, Call& call) {
  const Term is_zero = Complex::of(b, b.widen(call.self())).imaginary == 0;
  return b.broadcast(is_zero.value(), call.self()->shape());
}

}  // namespace

void add_complex(Importers& table) {
  table.add("complex", from_parts);
  table.add("polar", from_polar);
  add_aliases(table, {"view_as_complex", "view_as_complex_copy"},
              [](Builder& b, Call& call) { return from_pairs(b, call.self()); });
  add_aliases(table, {"view_as_real", "view_as_real_copy"},
              [](Builder& b, Call& call) { return to_pairs(b, complex_operand(call)); });
  table.add("real", [](Builder& b, Call& call) { return real_part(b, call.self()); });
  table.add("imag", [](Builder& b, Call& call) {
    return Complex::of(b, complex_operand(call)).imaginary.value();
  });
  add_aliases(table, {"conj", "_conj", "_conj_copy", "conj_physical", "_conj_physical"},
              [](Builder& b, Call& call) { return conjugate(b, call.self()); });
  add_aliases(table, {"_neg_view", "_neg_view_copy"},
              [](Builder& b, Call& call) { return b.unary(ops::UnaryKind::Neg, call.self()); });
  table.add("angle", angle);
  table.add("isreal", is_real);
}

}  // namespace offramp::torch

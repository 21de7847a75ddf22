// Comparisons, logic, and the operators that choose among their operands' elements.

#include <cmath>

#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"
#include "tensor/minifloat.h"

namespace offramp::torch {
namespace {

using Formula = Term (*)(const Term&, const Term&);

/// Unlike in arithmetic, a number is rounded to a narrow common type: half(0.1) equals 0.1.
SingleImporter on_common_type(Formula formula, const char* other = "other") {
  return [=](Builder& b, Call& call) {
    const Promotion in(b, call, {"self", other});
    const Term x(b, in.narrow(0));
    return formula(x, {b, in.narrow(1)}).value();
  };
}

SingleImporter logical(Formula formula) {
  return [formula](Builder& b, Call& call) {
    const Term x(b, b.cast(call.self(), DType::Bool));
    return formula(x, {b, b.cast(call.tensor("other"), DType::Bool)}).value();
  };
}

SingleImporter test(Term (*formula)(const Term&)) {
  return [formula](Builder& b, Call& call) {
    // Few back ends compute on 8-bit floats.
    const Value* x = call.self();
    return formula({b, bit_width(x->dtype()) <= 8 ? b.widen(x) : x}).value();
  };
}

Term is_finite(const Term& x) { return ~(x.is_nan() | x.is_inf()); }

Term fmax(const Term& x, const Term& y) {
  return is_float(x.dtype()) ? where(x.is_nan() | (x < y), y, x) : maximum(x, y);
}

Term fmin(const Term& x, const Term& y) {
  return is_float(x.dtype()) ? where(x.is_nan() | (y < x), y, x) : minimum(x, y);
}

Term heaviside(const Term& x, const Term& y) { return where(x == 0, y, (x > 0).to(x.dtype())); }

const Value* is_close(Builder& b, Call& call) {
  Promotion in(b, call, {"self", "other"});
  const Term x(b, in.narrow(0));
  const Term y(b, in.narrow(1));
  Term same = x == y;
  if (call.flag("equal_nan")) same = same | (x.is_nan() & y.is_nan());
  const DType dtype = in.to_float().dtype();
  const Term error = (x.to(dtype) - y.to(dtype)).abs();
  const Term allowed = call.real("atol", 1e-8) + (y.to(dtype) * call.real("rtol", 1e-5)).abs();
  return (same | (is_finite(error) & (error <= allowed))).value();
}

const Value* all_of(Builder& b, const Value* x) {
  return b.reshape(b.reduce(ops::ReduceKind::Min, x, axes_between(0, x->rank())), {});
}

const Value* equal(Builder& b, Call& call) {
  const Values in = promoted(b, {call.self(), call.tensor("other")});
  if (in[0]->shape() == in[1]->shape()) return all_of(b, b.equal(in[0], in[1]));
  require(
      in[0]->rank() != in[1]->rank() || (is_static(in[0]->shape()) && is_static(in[1]->shape())),
      "{} and {} may or may not have one shape", in[0]->type, in[1]->type);
  return b.scalar(0, DType::Bool);
}

const Value* is_in(Builder& b, Call& call) {
  call.ignore("assume_unique");
  const Promotion in(b, call,
                     {call.has("element") ? "element" : "elements",
                      call.has("test_element") ? "test_element" : "test_elements"});
  const Value* x = in.narrow(0);
  const Value* set = in.narrow(1);
  const Value* column = b.unsqueeze(x, {x->rank()});
  const Value* matches = b.equal(column, b.reshape(set, {product(set->shape())}));
  const Term found(b, b.reshape(b.reduce(ops::ReduceKind::Max, matches, {x->rank()}), x->shape()));
  return (call.flag("invert") ? ~found : found).value();
}

const Value* clamp(Builder& b, Call& call) {
  std::vector<std::string> names = {"self"};
  for (const char* bound : {"min", "max"}) {
    if (call.has(bound)) names.emplace_back(bound);
  }
  const Promotion in(b, call, names);
  Term x(b, in.narrow(0));
  // In this order, the upper bound wins over a lower one that exceeds it.
  for (std::size_t index = 1; index < names.size(); ++index) {
    const Term bound(b, in.narrow(index));
    x = names[index] == "min" ? maximum(x, bound) : minimum(x, bound);
  }
  return x.value();
}

const Value* choose(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  const Value* condition = b.cast(call.tensor("condition"), DType::Bool);
  const Value* if_true = in.narrow(0);
  return b.select(condition, if_true, in.narrow(1));
}

const Value* masked_fill(Builder& b, Call& call) {
  const Value* x = call.self();
  return b.select(call.tensor("mask"), as_tensor(b, call.operand("value"), x->dtype()), x);
}

const Value* nan_to_num(Builder& b, Call& call) {
  Term x(b, call.self());
  const double largest = is_float(x.dtype()) ? largest_float(x.dtype()) : 0;
  const double for_nan = call.real("nan", 0);
  const double above = call.real("posinf", largest);
  const double below = call.real("neginf", -largest);
  if (!is_float(x.dtype())) return x.value();
  const Term bounded = where(x == INFINITY, above, where(x == -INFINITY, below, x));
  return where(x.is_nan(), for_nan, bounded).value();
}

}  // namespace

void add_comparisons(Importers& table) {
  table.add("eq", on_common_type(operator==));
  add_aliases(table, {"ne", "not_equal"}, on_common_type(operator!=));
  add_aliases(table, {"lt", "less"}, on_common_type(operator<));
  add_aliases(table, {"le", "less_equal"}, on_common_type(operator<=));
  add_aliases(table, {"gt", "greater"}, on_common_type(operator>));
  add_aliases(table, {"ge", "greater_equal"}, on_common_type(operator>=));
  table.add("isclose", is_close);
  table.add("allclose", [](Builder& b, Call& call) { return all_of(b, is_close(b, call)); });
  table.add("equal", equal);
  table.add("isin", is_in);

  table.add("logical_and", logical(operator&));
  table.add("logical_or", logical(operator|));
  table.add("logical_xor", logical(operator^));
  table.add("logical_not", test([](const Term& x) { return ~x.to(DType::Bool); }));

  table.add("isfinite", test(is_finite));
  table.add("isinf", test([](const Term& x) { return x.is_inf(); }));
  table.add("isnan", test([](const Term& x) { return x.is_nan(); }));
  table.add("isneginf", test([](const Term& x) { return x.is_inf() & (x < 0); }));
  table.add("isposinf", test([](const Term& x) { return x.is_inf() & (x > 0); }));
  table.add("signbit", test([](const Term& x) { return x.signbit(); }));

  add_aliases(table, {"maximum", "max.other"}, on_common_type(maximum));
  add_aliases(table, {"minimum", "min.other"}, on_common_type(minimum));
  table.add("fmax", on_common_type(fmax));
  table.add("fmin", on_common_type(fmin));
  table.add("heaviside", on_common_type(heaviside, "values"));
  add_aliases(table, {"clamp", "clamp_max", "clamp_min", "clip"}, clamp);
  add_aliases(table, {"where.self", "where.Scalar", "where.ScalarOther", "where.ScalarSelf"},
              choose);
  table.add("masked_fill", masked_fill);
  table.add("nan_to_num", nan_to_num);
}

}  // namespace offramp::torch

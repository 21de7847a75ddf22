// Operators that count equal elements, and those on the digits of numbers.

#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/selection.h"

namespace offramp::torch {
namespace {

using ops::ReduceKind;

const Value* bincount(Builder& b, Call& call) {
  const Value* x = b.cast(of_rank(call.self(), 1, "the input"), DType::Int64);
  const Term largest = maximum(Term(b, x).reduce(ReduceKind::Max, {0}), -1);
  const Term bins = maximum(largest + 1, {b, b.size(call.size("minlength", 0))});
  // An export records the type of the input for the result, so weights make the import fail.
  const Value* weights =
      call.has("weights") ? call.tensor("weights") : b.full(x->shape(), 1, DType::Int64);
  if (call.has("weights") && weights->dtype() != DType::Float32)
    weights = b.cast(weights, DType::Float64);
  const Value* empty = b.full({as_count(b, bins.value(), "bins")}, 0, weights->dtype());
  return b.call(ops::ScatterElements{0, ops::ScatterKind::Add, /*wraps=*/false},
                {empty, x, weights});
}

/// The first slice of each run of equal ones, the run of each slice, and the runs' lengths.
Values unique_consecutive(Builder& b, Call& call) {
  const Value* x = call.has("dim") ? at_least_1d(b, call.self()) : flattened(b, call.self());
  const std::int64_t axis = call.axis("dim", x->rank(), 0);
  const Size count = x->shape()[axis];
  const Value* place = b.iota(count);
  const Term previous(b, b.call(ops::Gather{axis}, {x, b.max(b.sub(place, 1), 0)}));
  Axes others = axes_between(0, x->rank());
  std::erase(others, axis);
  const Value* differs = (Term(b, x) != previous).reduce(ReduceKind::Max, others).value();
  const Term is_first = Term(b, b.reshape(differs, {count})) | (Term(b, place) == 0);
  const Value* starts = flattened(b, ops::nonzero(b, is_first.value()));

  Values results = {b.call(ops::Gather{axis}, {x, starts})};
  results.resize(3, b.full({0}, 0, DType::Int64));
  if (call.flag("return_inverse")) {
    const Value* runs = b.sub(b.call(ops::Cumulative(), {is_first.to(DType::Int64).value()}), 1);
    results[1] = call.has("dim") ? runs : b.reshape(runs, call.self()->shape());
  }
  if (call.flag("return_counts")) {
    const Value* ends = ops::pad(b, starts, {0}, {1}, ops::PadMode::Constant, b.size(count));
    results[2] = b.sub(b.slice(ends, 0, 1, starts->shape()[0]), starts);
  }
  return results;
}

/// By Euclid's algorithm, until every element is done.
Term greatest_divisor(Builder& b, const Term& x, const Term& y) {
  const auto with_condition = [](Builder& on, const Term& larger, const Term& smaller) {
    const Term goes_on =
        (smaller != 0).reduce(ReduceKind::Max, axes_between(0, smaller.value()->rank()));
    return Values{on.reshape(goes_on.value(), {}), larger.value(), smaller.value()};
  };
  const auto step = [&](Builder& inner, const Value* /*index*/, const Values& states) {
    const Term larger(inner, states[1]);
    const Term smaller(inner, states[2]);
    const Term rest = larger.apply(ops::BinaryKind::Rem, where(smaller == 0, 1, smaller));
    return with_condition(inner, where(smaller == 0, larger, smaller), rest);
  };
  const Values initial = with_condition(b, maximum(x, y), minimum(x, y));
  return Term(b, ops::loop_while(b, initial, step)[1]).abs();
}

const Value* gcd(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  const Term x(b, in.narrow(0));
  return greatest_divisor(b, x, {b, in.narrow(1)}).value();
}

const Value* lcm(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  const Term x(b, in.narrow(0));
  const Term y(b, in.narrow(1));
  return (x / maximum(greatest_divisor(b, x, y), 1) * y).abs().value();
}

// Floats of one sign are in the order of their bits.
const Value* nextafter(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  const Term x(b, in.narrow(0));
  const Term y(b, in.narrow(1));
  const Term bits = x.abs().bits();
  const Term next = where((x == 0) | ((x < y) == (x > 0)), bits + 1, bits - 1);
  const Term magnitude(b, b.call(ops::BitCast{in.dtype()}, {next.value()}));
  const Term result = where(x == y, y, with_sign(magnitude, where(x == 0, y, x) < 0));
  return where(x.is_nan() | y.is_nan(), NAN, result).value();
}

Values frexp(Builder& b, Call& call) {
  const Term x(b, b.widen(call.self()));
  const bool is_double = x.dtype() == DType::Float64;
  const int digits = is_double ? 52 : 23;
  const int bias = is_double ? 1022 : 126;
  // A subnormal number is first made normal.
  const Term is_tiny = x.abs() < std::ldexp(1, -bias);
  const Term bits = where(is_tiny, x * std::ldexp(1, digits), x).abs().bits();
  const Term field = bits.apply(ops::BinaryKind::ShiftRight, digits) - bias;
  const Term scaled = bits - field * std::ldexp(1, digits);
  const Term mantissa = with_sign({b, b.call(ops::BitCast{x.dtype()}, {scaled.value()})}, x < 0);
  const Term is_special = (x == 0) | x.is_nan() | x.is_inf();
  return {where(is_special, x, mantissa).to(call.result_dtype()).value(),
          where(is_special, 0, where(is_tiny, field - digits, field)).to(DType::Int32).value()};
}

}  // namespace

void add_counting(Importers& table) {
  table.add("bincount", bincount);
  table.add("unique_consecutive", unique_consecutive);
  table.add("gcd", gcd);
  table.add("lcm", lcm);
  table.add("nextafter", nextafter);
  table.add("frexp.Tensor", frexp);
}

}  // namespace offramp::torch

// Operators that make tensors from sizes and numbers.

#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"
#include "ops/indexing.h"
#include "ops/signal.h"

namespace offramp::torch {
namespace {

/// Whether given or inferred, the element type is the recorded one.
DType element_type(Call& call) {
  call.ignore("dtype");
  return call.result_dtype();
}

/// The given size, or else that of `self`.
const Value* filled(Builder& b, Call& call, const TensorOrScalar& value) {
  for (const char* name : {"self", "stride", "physical_layout"}) call.ignore(name);
  const Shape shape = call.has("size") ? call.sizes("size") : call.self()->shape();
  return b.broadcast(as_tensor(b, value, element_type(call)), shape);
}

SingleImporter filled_with(int number) {
  return [number](Builder& b, Call& call) { return filled(b, call, Scalar(number)); };
}

SingleImporter filled_from(const char* name) {
  return [name](Builder& b, Call& call) { return filled(b, call, call.operand(name)); };
}

Size range_length(Builder& b, const Scalar& start, const Scalar& end, const Scalar& step) {
  if (!is_float(start.dtype()) && !is_float(end.dtype()) && !is_float(step.dtype())) {
    const Size first = start.size(b);
    const Size span = end.size(b) - first;
    return b.symbols().simplify(max(ceil_div(span, step.size(b)), 0));
  }
  // Rounding decides whether an end that falls on a step is reached, so the type matters.
  const auto real = [&](const Scalar& x) { return Term(b, x.tensor(b, DType::Float64)); };
  const Term count = ((real(end) - real(start)) / real(step)).ceil().to(DType::Int64);
  return Scalar(maximum(count, 0).value()).size(b);
}

const Value* arange(Builder& b, Call& call) {
  const DType dtype = element_type(call);
  const Scalar start = call.scalar("start", 0);
  const Scalar end = call.scalar("end");
  const Scalar step = call.scalar("step", 1);
  require(step.known_real() != 0, "its step is 0");
  const std::vector<std::optional<Size>>& recorded = call.result().shape;
  const bool is_recorded = recorded.size() == 1 && recorded[0];
  const Size count = is_recorded ? *recorded[0] : range_length(b, start, end, step);

  const bool has_fractions = is_float(dtype) && (is_float(start.dtype()) || is_float(step.dtype()));
  const DType working = has_fractions ? compute_type(dtype) : DType::Int64;
  const Value* result = b.cast(b.iota(count), working);
  if (step.known_real() != 1) result = b.mul(result, step.tensor(b, working));
  if (start.known_real() != 0) result = b.add(result, start.tensor(b, working));
  return b.cast(result, dtype);
}

/// Each half is counted from its own end, so that both ends are met exactly.
Term evenly_spaced(Builder& b, Call& call) {
  const DType dtype = element_type(call);
  const DType working = is_float(dtype) ? compute_type(dtype) : DType::Float64;
  const Term start(b, b.cast(as_tensor(b, call.operand("start"), dtype), working));
  const Term end(b, b.cast(as_tensor(b, call.operand("end"), dtype), working));
  const Size steps = call.size("steps");
  const Term last(b, Scalar(steps - 1).tensor(b, working));
  const Term step = (end - start) / maximum(last, 1);
  const Term position(b, b.iota(steps));
  const Term in_first_half = position < Term(b, b.size(max(floor_div(steps, 2), 1)));
  const Term index = position.to(working);
  return where(in_first_half, start + step * index, end - step * (last - index));
}

const Value* linspace(Builder& b, Call& call) {
  return evenly_spaced(b, call).to(call.result_dtype()).value();
}

const Value* logspace(Builder& b, Call& call) {
  return power(call.real("base", 10), evenly_spaced(b, call)).to(call.result_dtype()).value();
}

const Value* eye(Builder& b, Call& call) {
  const Size rows = call.size("n");
  const Value* offsets = ops::diagonal_offsets(b, rows, call.size("m", rows));
  return b.cast(b.equal(offsets, 0), element_type(call));
}

/// alpha - beta * cos(x) + gamma * cos(2 * x), over one period.
SingleImporter cosine_window(double alpha, double beta, double gamma = 0) {
  return [=](Builder& b, Call& call) {
    const DType dtype = element_type(call);
    const Size length = call.size("window_length");
    std::vector terms = {call.real("alpha", alpha), -call.real("beta", beta)};
    if (gamma != 0) terms.push_back(gamma);
    const Value* window = ops::cosine_window(b, terms, length, call.flag("periodic", true), dtype);
    return b.select(b.equal(b.size(length), 1), 1, window);
  };
}

}  // namespace

void add_factories(Importers& table) {
  add_aliases(table, {"zeros", "zeros_like", "new_zeros", "zero"}, filled_with(0));
  add_aliases(table, {"ones", "ones_like", "new_ones"}, filled_with(1));
  add_aliases(table, {"full", "full_like", "new_full"}, filled_from("fill_value"));
  table.add("fill", filled_from("value"));
  // Any contents would do, and zeros make runs repeat.
  add_aliases(
      table,
      {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"},
      filled_with(0));
  table.add("scalar_tensor",
            [](Builder& b, Call& call) { return call.scalar("s").tensor(b, element_type(call)); });

  table.add("arange", arange);
  table.add("linspace", linspace);
  table.add("logspace", logspace);
  table.add("eye", eye);
  table.add("blackman_window", cosine_window(0.42, 0.5, 0.08));
  table.add("hamming_window", cosine_window(0.54, 0.46));
  table.add("hann_window", cosine_window(0.5, 0.5));
  add_random(table);
}

}  // namespace offramp::torch

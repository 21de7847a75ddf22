// Operators that draw random numbers. They have PyTorch's distributions, but not its sequences.

#include "ops/random.h"

#include <numbers>

#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "ops/control.h"
#include "ops/sorting.h"

namespace offramp::torch {
namespace {

using ops::Dice;
using ops::Distribution;

/// The result's type, which accounts for the arguments that give it.
Type result_type(Call& call) {
  for (const char* name : {"self", "size", "dtype"}) call.ignore(name);
  return {call.result_dtype(), call.result_shape()};
}

Term drawn(Builder& b, Distribution distribution, const Type& type) {
  const DType dtype = is_float(type.dtype) ? type.dtype : DType::Float32;
  return {b, Dice(b).draw(distribution, type.shape, dtype)};
}

Term parameter(Builder& b, Call& call, const char* name, double fallback, DType dtype) {
  return call.has(name) ? Term(b, as_tensor(b, call.operand(name), dtype)) : fallback;
}

const Value* expecting(Builder& b, const Value* x, const Term& condition, const char* complaint) {
  return b.call(ops::Expect{complaint}, {x, condition.value()});
}

/// For an operator whose result is a formula of one draw.
SingleImporter formula_of(Distribution distribution,
                          Term (*formula)(Builder&, Call&, const Term&)) {
  return [=](Builder& b, Call& call) {
    const Type type = result_type(call);
    return formula(b, call, drawn(b, distribution, type)).to(type.dtype).value();
  };
}

Term normal(Builder& b, Call& call, const Term& x) {
  Term deviation = parameter(b, call, "std", 1, x.dtype());
  if (call.is_tensor("std")) {
    deviation = {b, expecting(b, deviation.value(), deviation >= 0, "a std is negative")};
  }
  return x * deviation + parameter(b, call, "mean", 0, x.dtype());
}

Term log_normal(Builder& /*b*/, Call& call, const Term& x) {
  return (x * call.real("std", 2) + call.real("mean", 1)).exp();
}

Term exponential(Builder& /*b*/, Call& call, const Term& x) { return x / call.real("lambd", 1); }

Term geometric(Builder& /*b*/, Call& call, const Term& x) {
  return maximum((x / -std::log1p(-call.real("p"))).ceil(), 1);
}

Term cauchy(Builder& /*b*/, Call& call, const Term& x) {
  const Term slope = ((x - 0.5) * std::numbers::pi).apply(ops::UnaryKind::Tan);
  return slope * call.real("sigma", 1) + call.real("median", 0);
}

const Value* uniform(Builder& b, Call& call) {
  const auto [dtype, shape] = result_type(call);
  return Dice(b).uniform(shape, call.real("from", 0), call.real("to", 1), dtype);
}

const Value* bernoulli(Builder& b, Call& call) {
  const bool is_of_self = call.overload() == "default" || call.overload() == "out";
  const auto [dtype, shape] = result_type(call);
  const char* name = is_of_self ? "self" : "p";
  if (!call.is_tensor(name)) {
    return b.cast(Dice(b).coins(shape, b.scalar(call.real(name, 0.5), DType::Float32)), dtype);
  }
  const Term chance(b, call.tensor(name));
  const Value* result = b.cast(Dice(b).coins(shape, chance.value()), dtype);
  return expecting(b, result, (chance >= 0) & (chance <= 1), "a probability is not in [0, 1]");
}

SingleImporter integers(const char* low_name, const char* high_name) {
  return [=](Builder& b, Call& call) {
    const auto [dtype, shape] = result_type(call);
    const Term low = parameter(b, call, low_name, 0, DType::Int64);
    const Term span = Term(b, as_tensor(b, call.operand(high_name), DType::Int64)) - low;
    const Term bits(b, Dice(b).draw(Distribution::Bits, shape, DType::Int64));
    const Term result = bits.apply(ops::BinaryKind::Mod, span) + low;
    return expecting(b, result.to(dtype).value(), span > 0, "its range of integers is empty");
  };
}

const Value* randperm(Builder& b, Call& call) {
  call.ignore("n");
  const auto [dtype, shape] = result_type(call);
  const Value* bits = Dice(b).draw(Distribution::Bits, shape, DType::Int64);
  return b.cast(b.apply(ops::TopK{0, shape[0]}, {bits})[1], dtype);
}

const Value* multinomial(Builder& b, Call& call) {
  const Size count = call.size("num_samples");
  const Term weights(b, b.widen(b.with_rank(call.self(), 2)));
  const Value* result = nullptr;
  if (call.flag("replacement") && count != 1) {
    result = Dice(b).columns(weights.value(), count);
  } else {
    // Of waiting times with these rates, the shortest come in the order of such draws.
    const Term speeds = weights / drawn(b, Distribution::Exponential, weights.value()->type);
    result = b.apply(ops::TopK{1, count}, {speeds.value()})[1];
  }
  const Term total = weights.sum({1});
  return expecting(b, b.reshape(result, call.result_shape()),
                   (weights >= 0) & (total > 0) & ~total.is_inf(),
                   "a probability is negative or not finite, or all are 0");
}

}  // namespace

void add_random(Importers& table) {
  add_aliases(table, {"rand", "rand_like", "uniform"}, uniform);
  add_aliases(table, {"randn", "randn_like", "normal", "normal_functional"},
              formula_of(Distribution::Normal, normal));
  table.add("log_normal", formula_of(Distribution::Normal, log_normal));
  table.add("exponential", formula_of(Distribution::Exponential, exponential));
  table.add("geometric", formula_of(Distribution::Exponential, geometric));
  table.add("cauchy", formula_of(Distribution::Uniform, cauchy));
  table.add("bernoulli", bernoulli);
  add_aliases(table, {"randint", "randint_like"}, integers("low", "high"));
  table.add("random", integers("from", "to"));
  table.add("randperm", randperm);
  table.add("multinomial", multinomial);
}

}  // namespace offramp::torch

// Sums, extremes, moments and norms.

#include <cmath>

#include "import/torch/complex/complex.h"
#include "import/torch/operators/pointwise.h"
#include "import/torch/operators/promotion.h"
#include "import/torch/operators/term.h"

namespace offramp::torch {
namespace {

using ops::ReduceKind;
using Reduction = std::function<Term(Builder&, Call&, const Term&, const Axes&)>;

/// No dims, or an empty list of them, stands for all.
Axes reduced_axes(Call& call, const Value* x) {
  const Axes axes = call.axes("dim", x->rank());
  return axes.empty() ? axes_between(0, x->rank()) : axes;
}

const Value* finished(Builder& b, Call& call, const Term& result, const Axes& axes) {
  const Value* kept = b.cast(result.value(), call.result_dtype());
  return call.flag("keepdim") ? kept : b.squeeze(kept, axes);
}

/// The input is first cast to the result's type: the one given, or for sums of integers int64.
Term converted_input(Builder& b, Call& call) {
  call.ignore("dtype");
  return {b, b.cast(call.self(), call.result_dtype())};
}

SingleImporter over_dims(const Reduction& reduction) {
  return [reduction](Builder& b, Call& call) {
    const Axes axes = reduced_axes(call, call.self());
    return finished(b, call, reduction(b, call, converted_input(b, call), axes), axes);
  };
}

SingleImporter over_dims(ReduceKind kind) {
  return over_dims(
      [kind](Builder&, Call&, const Term& x, const Axes& axes) { return x.reduce(kind, axes); });
}

/// For `any` and `all` alone, an empty list of dims reduces nothing.
SingleImporter truth(ReduceKind kind) {
  return [kind](Builder& b, Call& call) {
    const Value* x = b.cast(call.self(), DType::Bool);
    const Axes axes = call.has("dim") ? call.axes("dim", x->rank()) : axes_between(0, x->rank());
    return finished(b, call, Term(b, x).reduce(kind, axes), axes);
  };
}

const Value* count_nonzero(Builder& b, Call& call) {
  const Axes axes = reduced_axes(call, call.self());
  return finished(b, call, Term(b, call.self()).to(DType::Bool).to(DType::Int64).sum(axes), axes);
}

Term nan_sum(Builder& /*b*/, Call& /*call*/, const Term& x, const Axes& axes) {
  return where(x.is_nan(), 0, x).sum(axes);
}

Term nan_mean(Builder& b, Call& call, const Term& x, const Axes& axes) {
  const Term wide = x.to(compute_type(x.dtype()));
  return nan_sum(b, call, wide, axes) / (~x.is_nan()).to(wide.dtype()).sum(axes);
}

Term log_sum_exp(Builder& b, Call& /*call*/, const Term& x, const Axes& axes) {
  return {b, ops::log_sum_exp(b, x.value(), axes)};
}

const Value* sum_to_size(Builder& b, Call& call) {
  const Term x = converted_input(b, call);
  const Shape shape = call.sizes("size");
  const std::int64_t added = x.value()->rank() - std::ssize(shape);
  require(added >= 0, "{} has fewer axes than {}", x.value()->type, shape);
  Axes axes = axes_between(0, added);
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) axes.push_back(added + axis);
  }
  return b.reshape(x.sum(axes).value(), shape);
}

/// The variance or its root, and the mean if the operator gives that too.
Importers::Importer spread(bool takes_root) {
  return [takes_root](Builder& b, Call& call) {
    const Term x(b, b.widen(call.self()));
    const Axes axes = reduced_axes(call, x.value());
    Size count = 1;
    for (const std::int64_t axis : axes) count = count * x.value()->shape()[axis];
    const Scalar correction = call.scalar("correction", call.flag("unbiased", true) ? 1 : 0);
    const Term samples(b, Scalar(count).tensor(b, x.dtype()));
    const Term freedom = maximum(samples - Term(b, correction.tensor(b, x.dtype())), 0);

    const Term mean = x.reduce(ReduceKind::Mean, axes);
    const Term variance = Term(b, squared_magnitude(b, (x - mean).value())).sum(axes) / freedom;
    Values results = {finished(b, call, takes_root ? variance.sqrt() : variance, axes)};
    if (call.result_count() == 2) results.push_back(finished(b, call, mean, axes));
    return results;
  };
}

/// The largest for a positive order, which is 0 if there are none, and else the smallest.
Term extreme_magnitude(const Term& x, double order, const Axes& axes) {
  return order > 0 ? maximum(x.reduce(ReduceKind::Max, axes), 0) : x.reduce(ReduceKind::Min, axes);
}

SingleImporter norm(const char* order) {
  return over_dims([order](Builder& b, Call& call, const Term& x, const Axes& axes) {
    return vector_norm(b, x, call.real(order, 2), axes);
  });
}

const Value* distance(Builder& b, Call& call) {
  const Promotion in(b, call, {"self", "other"});
  const Term x(b, in.wide(0));
  const Term difference = x - Term(b, in.wide(1));
  const Axes axes = axes_between(0, difference.value()->rank());
  return finished(b, call, vector_norm(b, difference, call.real("p", 2), axes), axes);
}

const Value* renorm(Builder& b, Call& call) {
  const Term x(b, b.widen(call.self()));
  Axes others = axes_between(0, x.value()->rank());
  std::erase(others, call.axis("dim", x.value()->rank()));
  const Term length = vector_norm(b, x, call.real("p"), others);
  const double limit = call.real("maxnorm");
  return (x * where(length > limit, limit / (length + 1e-7), 1)).to(call.self()->dtype()).value();
}

}  // namespace

Term vector_norm(Builder& b, const Term& given, double order, const Axes& axes) {
  const Term x(b, b.widen((is_complex(given.value()) ? given.abs() : given).value()));
  if (order == 0) return (x != 0).to(x.dtype()).sum(axes);
  if (order == 1) return {b, ops::l1_norm(b, x.value(), axes)};
  if (order == 2) return {b, ops::l2_norm(b, x.value(), axes)};
  if (std::isinf(order)) return extreme_magnitude(x.abs(), order, axes);
  return power(power(x.abs(), order).sum(axes), 1 / order);
}

void add_reductions(Importers& table) {
  table.add("sum", over_dims(ReduceKind::Sum));
  table.add("prod", over_dims(ReduceKind::Product));
  table.add("mean", over_dims(ReduceKind::Mean));
  add_aliases(table, {"amax", "max.default"}, over_dims(ReduceKind::Max));
  add_aliases(table, {"amin", "min.default"}, over_dims(ReduceKind::Min));
  table.add("aminmax", [](Builder& b, Call& call) {
    return Values{over_dims(ReduceKind::Min)(b, call), over_dims(ReduceKind::Max)(b, call)};
  });
  for (const char* name : {"_is_all_true", "all"}) table.add(name, truth(ReduceKind::Min));
  for (const char* name : {"_is_any_true", "any"}) table.add(name, truth(ReduceKind::Max));
  table.add("count_nonzero", count_nonzero);
  table.add("nansum", over_dims(nan_sum));
  table.add("nanmean", over_dims(nan_mean));
  add_aliases(table, {"logsumexp", "special_logsumexp"}, over_dims(log_sum_exp));
  table.add("sum_to_size", sum_to_size);

  for (const char* name : {"var", "var_mean"}) table.add(name, spread(/*takes_root=*/false));
  for (const char* name : {"std", "std_mean"}) table.add(name, spread(/*takes_root=*/true));

  add_aliases(table, {"norm", "frobenius_norm"}, norm("p"));
  table.add("linalg_vector_norm", norm("ord"));
  table.add("dist", distance);
  table.add("renorm", renorm);

  add_sorting(table);
}

}  // namespace offramp::torch

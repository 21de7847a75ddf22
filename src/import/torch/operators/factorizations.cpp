// The orthogonal factorizations, and what follows from singular values.

#include <limits>

#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/matrices.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/promotion.h"
#include "ops/interpolation.h"

namespace offramp::torch {
namespace {

const Value* operand(Builder& b, Call& call) {
  return matrices(b, call, call.has("A") ? "A" : call.has("input") ? "input" : "self");
}

/// What PyTorch gives for a result that was not asked for.
const Value* unwanted(Builder& b, Call& call, std::size_t index) {
  return b.full(call.result_shape(index), 0, call.result_dtype(index));
}

Values qr(Builder& b, Call& call) {
  const std::string mode = call.text("mode", call.flag("some", true) ? "reduced" : "complete");
  const Value* x = operand(b, call);
  const Reflections factors = Reflections::of_qr(b, x);
  const Size inner = mode == "complete" ? x->shape().end()[-2] : factors.tau->shape().back();
  const Value* upper = where(offsets_in(b, x) < 0, 0, {b, factors.packed}).value();
  return {mode == "r" ? unwanted(b, call, 0) : factors.first_columns(b, inner),
          b.slice(upper, x->rank() - 2, 0, inner)};
}

Values geqrf(Builder& b, Call& call) {
  const auto [packed, tau] = Reflections::of_qr(b, operand(b, call));
  return {packed, tau};
}

Reflections given_reflections(Builder& b, Call& call) {
  const Value* tau = call.tensor(call.has("tau") ? "tau" : "input2");
  return {operand(b, call), b.widen(of_rank_at_least(tau, 1, "tau"))};
}

const Value* householder_product(Builder& b, Call& call) {
  const Reflections reflections = given_reflections(b, call);
  return reflections.first_columns(b, reflections.packed->shape().back());
}

const Value* ormqr(Builder& b, Call& call) {
  const Reflections reflections = given_reflections(b, call);
  const Value* x = matrices(b, call, "input3");
  if (call.flag("left", true)) return reflections.times(b, x, call.flag("transpose"));
  return transposed(b, reflections.times(b, transposed(b, x), !call.flag("transpose")));
}

Values eigh(Builder& b, Call& call) {
  const std::string triangle = call.text("UPLO", "L");
  const Value* x = square_matrices(b, call, call.has("A") ? "A" : "self");
  const auto [values, vectors] = eigenpairs(b, symmetric(b, x, triangle == "U" || triangle == "u"));
  if (call.result_count() == 1) return {values};
  return {values, call.flag("compute_v", true) ? vectors : unwanted(b, call, 1)};
}

Values svd(Builder& b, Call& call) {
  call.ignore("driver");
  const SingularValues factors(b, operand(b, call));
  if (call.result_count() == 1) return {factors.values()};
  const bool is_full = call.flag("full_matrices", !call.flag("some", call.name() != "linalg_svd"));
  if (!call.flag("compute_uv", true)) {
    return {unwanted(b, call, 0), factors.values(), unwanted(b, call, 2)};
  }
  const auto [left, right] = factors.vectors(is_full);
  return {left, factors.values(), call.name() == "svd" ? transposed(b, right) : right};
}

/// The singular values, and which of them are above the call's tolerances.
std::pair<SingularValues, Term> significant(Builder& b, Call& call) {
  const Value* x = operand(b, call);
  const SingularValues factors(b, call.flag("hermitian") ? symmetric(b, x, false) : x);
  const auto tolerance = [&](const char* name, const char* old_name) -> std::optional<Term> {
    if (!call.has(name) && !call.has(old_name)) return std::nullopt;
    const Value* given = as_tensor(b, call.operand(call.has(name) ? name : old_name), x->dtype());
    return Term(b, b.unsqueeze(given, {given->rank()}));
  };
  const Term absolute = tolerance("atol", "tol").value_or(Term(b, b.scalar(0, x->dtype())));
  const double epsilon = x->dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
  const Term longer(b, ops::real_size(b, max(x->shape().end()[-2], x->shape().back()), x->dtype()));
  Term usual = call.has("tol") ? 0 : where(absolute > 0, 0, longer * epsilon);
  if (call.name() == "pinverse") usual = 1e-15;
  const Term values(b, factors.values());
  const Term largest = values.reduce(ops::ReduceKind::Max, {x->rank() - 2});
  return {factors,
          values > maximum(absolute, tolerance("rtol", "rcond").value_or(usual) * largest)};
}

const Value* pinv(Builder& b, Call& call) {
  const auto [factors, counts] = significant(b, call);
  return factors.pseudo_inverse(counts);
}

const Value* matrix_rank(Builder& b, Call& call) {
  const Term counts = significant(b, call).second;
  const Axes last = {counts.value()->rank() - 1};
  return b.squeeze(counts.to(DType::Int64).sum(last).value(), last);
}

}  // namespace

void add_factorizations(Importers& table) {
  const auto add = [&](std::initializer_list<const char*> names, const auto& importer) {
    for (const char* name : names) table.add(name, importer);
  };
  add({"qr", "linalg_qr"}, qr);
  add({"geqrf"}, geqrf);
  add({"orgqr", "linalg_householder_product"}, householder_product);
  add({"ormqr"}, ormqr);
  add({"linalg_eigh", "_linalg_eigh", "linalg_eigvalsh"}, eigh);
  add({"svd", "linalg_svd", "_linalg_svd", "linalg_svdvals"}, svd);
  add({"pinverse", "linalg_pinv"}, pinv);
  add({"linalg_matrix_rank"}, matrix_rank);
}

}  // namespace offramp::torch

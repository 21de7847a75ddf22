// Linear systems, inverses, and the factorizations that solve them.

#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/matrices.h"
#include "import/torch/operators/operands.h"
#include "ops/control.h"
#include "ops/indexing.h"

namespace offramp::torch {
namespace {

constexpr const char* kSingular = "a matrix is singular";
constexpr const char* kIndefinite = "a matrix is not positive-definite";

/// Whether a fault is an error. The operators that give an `info` leave that to their caller.
bool raises(Call& call) {
  return call.flag("check_errors", !call.name().ends_with("_ex")) && call.name() != "_lu_with_info";
}

/// `results` and then `info`, if the operator gives that.
Values with_info(Builder& b, Call& call, Values results, const Value* info, const char* complaint) {
  if (raises(call)) results[0] = checked(b, results[0], info, complaint);
  results.resize(call.result_count(), info);
  return results;
}

/// X A = B is the transpose of a system with A on the left.
const Value* facing(Builder& b, Call& call, const Value* x) {
  return call.flag("left", true) ? x : transposed(b, x);
}

Values linalg_solve(Builder& b, Call& call) {
  const Value* a = square_matrices(b, call, "A");
  const Value* sides = b.widen(call.tensor("B"));
  const bool has_vectors =
      sides->rank() == 1 || sides->shape() == extents_between(a, 0, a->rank() - 1);
  sides = has_vectors ? b.unsqueeze(sides, {sides->rank()}) : facing(b, call, sides);
  auto [x, info] = solve(b, facing(b, call, a), sides);
  Values results = {has_vectors ? b.squeeze(x, {x->rank() - 1}) : facing(b, call, x)};
  if (call.result_count() == 4) results.resize(3);
  return with_info(b, call, results, info, kSingular);
}

Values linalg_inv(Builder& b, Call& call) {
  const auto [x, info] = inverse(b, square_matrices(b, call, call.has("A") ? "A" : "self"));
  return with_info(b, call, {x}, info, kSingular);
}

const Value* tensorinv(Builder& b, Call& call) {
  const Value* x = b.widen(call.self());
  const Size order = product(extents_between(x, 0, call.integer("ind", 2)));
  const Solution solution = inverse(b, b.reshape(x, {order, order}));
  return b.reshape(checked(b, solution.x, solution.info, kSingular), call.result_shape());
}

const Value* tensorsolve(Builder& b, Call& call) {
  const Value* x = b.widen(call.self());
  Axes order = axes_between(0, x->rank());
  for (const std::int64_t dim : call.integers("dims", {})) {
    std::erase(order, to_axis(dim, x->rank()));
    order.push_back(to_axis(dim, x->rank()));
  }
  const Size count = product(call.result_shape());
  const Solution solution = solve(b, b.reshape(b.transpose(x, order), {count, count}),
                                  b.reshape(b.widen(call.tensor("other")), {count, 1}));
  return b.reshape(checked(b, solution.x, solution.info, kSingular), call.result_shape());
}

const Value* linalg_solve_triangular(Builder& b, Call& call) {
  const Value* a = facing(b, call, square_matrices(b, call, "self"));
  const Triangle triangle = {call.flag("upper") == call.flag("left", true),
                             call.flag("unitriangular")};
  return facing(b, call, solve_triangular(b, a, facing(b, call, matrices(b, call, "B")), triangle));
}

Values triangular_solve(Builder& b, Call& call) {
  const Value* a = square_matrices(b, call, "A");
  const bool transposes = call.flag("transpose");
  const Triangle triangle = {call.flag("upper", true) != transposes, call.flag("unitriangular")};
  const Value* x =
      solve_triangular(b, transposes ? transposed(b, a) : a, matrices(b, call, "self"), triangle);
  return {x, b.broadcast(a, call.result_shape(1))};
}

// Elimination leaves the factor's transpose, with each row scaled by its diagonal element.
Values cholesky(Builder& b, Call& call) {
  const bool upper = call.flag("upper");
  const Value* a = symmetric(b, square_matrices(b, call, "self"), upper);
  const Term rows(b, ops::lu(b, a, /*pivots=*/false).packed);
  const Term pivots(b, ops::diagonal(b, rows.value()));
  const Term roots(b, b.unsqueeze(pivots.sqrt().value(), {a->rank() - 1}));
  const Value* factor = where(offsets_in(b, a) < 0, 0, rows / roots).value();
  return with_info(b, call, {upper ? factor : transposed(b, factor)}, first_fault(b, ~(pivots > 0)),
                   kIndefinite);
}

const Value* solved_by_cholesky(Builder& b, Call& call, const Value* factor, const Value* sides) {
  const Value* lower = call.flag("upper") ? transposed(b, factor) : factor;
  const Value* halfway = solve_triangular(b, lower, sides, {});
  return solve_triangular(b, transposed(b, lower), halfway, {.is_upper = true});
}

const Value* cholesky_solve(Builder& b, Call& call) {
  const Value* factor = square_matrices(b, call, "input2");
  return solved_by_cholesky(b, call, factor, matrices(b, call, "self"));
}

const Value* cholesky_inverse(Builder& b, Call& call) {
  const Value* factor = square_matrices(b, call, "self");
  const Size order = factor->shape().back();
  const Value* x = solved_by_cholesky(b, call, factor, identity(b, order, order, factor->dtype()));
  return checked(b, x, first_fault(b, Term(b, ops::diagonal(b, factor)) == 0), kSingular);
}

ops::LuFactors lu_of(Builder& b, Call& call) {
  return ops::lu(b, matrices(b, call, call.has("A") ? "A" : "self"), call.flag("pivot", true));
}

Values lu_factor(Builder& b, Call& call) {
  const ops::LuFactors factors = lu_of(b, call);
  const Value* info = first_fault(b, Term(b, ops::diagonal(b, factors.packed)) == 0);
  const Value* pivots = b.cast(b.add(factors.swaps, 1), DType::Int32);
  return with_info(b, call, {factors.packed, pivots}, info, kSingular);
}

/// P, L and U. Without an `order`, P is empty.
Values unpacked(Builder& b, const Value* packed, const Value* order) {
  const std::int64_t last = packed->rank() - 1;
  const Size rows = packed->shape()[last - 1];
  const Size steps = b.symbols().simplify(min(rows, packed->shape()[last]));
  const Term x(b, packed);
  const Term offsets = offsets_in(b, packed);
  const Value* lower = where(offsets < 0, x, (offsets == 0).to(x.dtype())).value();
  const Value* upper = where(offsets < 0, 0, x).value();
  const Value* permutation =
      order != nullptr ? b.cast(ops::one_hot(b, order, rows, order->rank() - 1), x.dtype())
                       : b.full({0}, 0, x.dtype());
  return {permutation, b.slice(lower, last, 0, steps), b.slice(upper, last - 1, 0, steps)};
}

Values linalg_lu(Builder& b, Call& call) {
  const ops::LuFactors factors = lu_of(b, call);
  return unpacked(b, factors.packed, call.flag("pivot", true) ? factors.order : nullptr);
}

/// The order of the rows after the swaps that LAPACK's pivots [..., steps] list.
const Value* order_after(Builder& b, const Value* pivots, const Size& rows) {
  const std::int64_t last = of_rank_at_least(pivots, 1, "the pivots")->rank() - 1;
  const Value* swaps = b.sub(b.cast(pivots, DType::Int64), 1);
  const Value* initial =
      b.broadcast(b.iota(rows), joined(extents_between(pivots, 0, last), {rows}));
  if (swaps->shape()[last] == 0) return initial;
  // Each row is followed to where it ends up, from the last swap back.
  const auto undo = [&](Builder& inner, const Value* index, const Values& states) {
    const Term k = Term(inner, inner.size(swaps->shape()[last] - 1)) - Term(inner, index);
    const Term other(inner, inner.call(ops::Gather{last}, {swaps, inner.reshape(k.value(), {1})}));
    const Term row(inner, states[0]);
    return Values{where(row == k, other, where(row == other, k, row)).value()};
  };
  return ops::loop(b, swaps->shape()[last], {initial}, undo)[0];
}

Values lu_unpack(Builder& b, Call& call) {
  const Value* packed = matrices(b, call, "LU_data");
  const Value* pivots = call.tensor("LU_pivots");
  const bool has_order = call.flag("unpack_pivots", true);
  Values results =
      unpacked(b, packed, has_order ? order_after(b, pivots, packed->shape().end()[-2]) : nullptr);
  if (!call.flag("unpack_data", true)) results[1] = results[2] = b.full({0}, 0, packed->dtype());
  return results;
}

Importers::Importer lu_solve(const char* factors, const char* pivots, const char* sides) {
  return [=](Builder& b, Call& call) {
    const Value* packed = square_matrices(b, call, factors);
    const Size rows = packed->shape().back();
    const Value* order = order_after(b, call.tensor(pivots), rows);
    const Value* x = facing(b, call, matrices(b, call, sides));
    if (call.flag("left", true) != call.flag("adjoint")) {
      x = solve_triangular(b, packed, permuted_rows(b, x, order), {.has_unit_diagonal = true});
      return Values{facing(b, call, solve_triangular(b, packed, x, {.is_upper = true}))};
    }
    packed = transposed(b, packed);
    x = solve_triangular(b, packed, solve_triangular(b, packed, x, {}), {true, true});
    const Term is_source(b, ops::one_hot(b, order, rows, order->rank() - 1));
    const Value* places = where(is_source, {b, b.iota(rows)}, 0).sum({order->rank()}).value();
    return Values{facing(b, call, permuted_rows(b, x, b.squeeze(places, {order->rank()})))};
  };
}

/// The sign of the determinant, and the logarithm of its magnitude.
std::pair<Term, Term> log_determinant(Builder& b, Call& call) {
  const Value* a = square_matrices(b, call, call.has("A") ? "A" : "self");
  const ops::LuFactors factors = ops::lu(b, a);
  const Term pivots(b, ops::diagonal(b, factors.packed));
  const Axes last = {a->rank() - 2};
  const Value* sign = ops::product_of_row(b, pivots.apply(ops::UnaryKind::Sign).value());
  return {{b, b.mul(sign, factors.parity(b))},
          {b, b.squeeze(pivots.abs().log().sum(last).value(), last)}};
}

Values slogdet(Builder& b, Call& call) {
  const auto [sign, logarithm] = log_determinant(b, call);
  return without_gradient_results(call, {sign.value(), logarithm.value()});
}

const Value* logdet(Builder& b, Call& call) {
  const auto [sign, logarithm] = log_determinant(b, call);
  return where(sign < 0, NAN, logarithm).value();
}

}  // namespace

void add_solvers(Importers& table) {
  const auto add = [&](std::initializer_list<const char*> names, const auto& importer) {
    for (const char* name : names) table.add(name, importer);
  };
  add({"linalg_solve", "linalg_solve_ex", "_linalg_solve_ex"}, linalg_solve);
  add({"inverse", "linalg_inv", "linalg_inv_ex"}, linalg_inv);
  add({"linalg_tensorinv"}, tensorinv);
  add({"linalg_tensorsolve"}, tensorsolve);
  add({"linalg_solve_triangular"}, linalg_solve_triangular);
  add({"triangular_solve"}, triangular_solve);

  add({"cholesky", "linalg_cholesky", "linalg_cholesky_ex"}, cholesky);
  add({"cholesky_solve"}, cholesky_solve);
  add({"cholesky_inverse"}, cholesky_inverse);

  add({"linalg_lu_factor", "linalg_lu_factor_ex", "_lu_with_info"}, lu_factor);
  add({"linalg_lu"}, linalg_lu);
  add({"lu_unpack"}, lu_unpack);
  add({"linalg_lu_solve"}, lu_solve("LU", "pivots", "B"));
  add({"lu_solve"}, lu_solve("LU_data", "LU_pivots", "self"));
  add({"slogdet", "linalg_slogdet", "_linalg_slogdet"}, slogdet);
  add({"logdet"}, logdet);
}

}  // namespace offramp::torch

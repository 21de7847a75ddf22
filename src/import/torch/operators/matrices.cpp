#include "import/torch/operators/matrices.h"

#include "import/torch/complex/complex.h"
#include "import/torch/complex/functions.h"
#include "import/torch/operators/operands.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/sorting.h"

namespace offramp::torch {
namespace {

using ops::FactorizationKind;
using ops::ReduceKind;

std::int64_t row_axis(const Value* x) { return x->rank() - 2; }
std::int64_t column_axis(const Value* x) { return x->rank() - 1; }
Size rows_of(const Value* x) { return x->shape().end()[-2]; }
Size columns_of(const Value* x) { return x->shape().back(); }

Term as_column(Builder& b, const Value* vectors) {
  return {b, b.unsqueeze(vectors, {vectors->rank()})};
}

Term nonzero(const Term& x) { return where(x == 0, 1, x); }

/// What brings the largest magnitude along these axes to 1, so that no square overflows.
Term scale_of(const Term& x, const Axes& axes) {
  return nonzero(maximum(x.abs().reduce(ReduceKind::Max, axes), 0));
}

/// `x`, with the leading axes to which its own and these stretch.
const Value* stretched(Builder& b, const Value* x, const Shape& batch) {
  const Shape common = common_shape(b, {extents_between(x, 0, row_axis(x)), batch});
  return b.broadcast(x, joined(common, {rows_of(x), columns_of(x)}));
}

/// For the kinds that leave a solution and its divisors, which are the second result.
std::pair<const Value*, const Value*> eliminated(Builder& b, FactorizationKind kind, const Value* a,
                                                 const Value* sides) {
  a = stretched(b, a, extents_between(sides, 0, row_axis(sides)));
  const Value* y = ops::factorize(b, kind, {a, sides});
  const Value* pivots = ops::diagonal(b, y);
  const Term scaled(b, b.slice(y, column_axis(y), columns_of(a), columns_of(sides)));
  return {(scaled / as_column(b, pivots)).value(), pivots};
}

/// As a real system of twice the order.
Solution solve_complex(Builder& b, const Value* a, const Value* sides) {
  const auto stacked = [&](const Term& top, const Term& bottom) {
    return b.concat({top.value(), bottom.value()}, row_axis(top.value()));
  };
  const auto [real, imaginary] = Complex::of(b, a);
  const Values halves = {stacked(real, imaginary), stacked(-imaginary, real)};
  const Complex known = Complex::of(b, from_pairs(b, to_pairs(b, sides)));
  const auto [x, info] =
      solve(b, b.concat(halves, column_axis(a)), stacked(known.real, known.imaginary));
  const Size order = rows_of(a);
  const Complex unknown = {{b, b.slice(x, row_axis(x), 0, order)},
                           {b, b.slice(x, row_axis(x), order, order)}};
  return {unknown.value(b), b.min(info, b.sizes({order}, {}, DType::Int32))};
}

const Value* reversed(Builder& b, const Value* x, std::int64_t axis) {
  const Size count = x->shape()[axis];
  return b.slice(x, axis, b.symbols().simplify(max(count - 1, 0)), count, -1);
}

/// [A | I] once the rows of A are orthogonal.
const Value* rotated(Builder& b, const Value* a) {
  const Size rows = rows_of(a);
  const Value* y =
      ops::factorize(b, FactorizationKind::Rotate, {a, identity(b, rows, rows + 1, a->dtype())});
  return b.slice(y, column_axis(y), 0, columns_of(a) + rows);
}

const Value* finite(Builder& b, const Value* x) {
  return b.call(ops::Expect{"a matrix holds a number that is not finite"},
                {x, (Term(b, x).abs() < INFINITY).value()});
}

/// The vectors sorted, and the order that does it.
Values sorted(Builder& b, const Value* x, bool descends) {
  if (columns_of(x) == 0) return {x, b.cast(x, DType::Int64)};
  return b.apply(ops::TopK{column_axis(x), columns_of(x), descends}, {x});
}

const Value* row_sums(Builder& b, const Term& x) {
  const Axes last = {column_axis(x.value())};
  return b.squeeze(x.sum(last).value(), last);
}

}  // namespace

const Value* matrices(Builder& b, Call& call, const std::string& name) {
  const Value* x = of_rank_at_least(call.tensor(name), 2, "a batch of matrices");
  require(is_float(x->dtype()), "the matrices must hold floats, but are {}", x->type);
  return b.widen(x);
}

const Value* square_matrices(Builder& b, Call& call, const std::string& name) {
  const Value* x = matrices(b, call, name);
  const Size order = b.symbols().unify(rows_of(x), columns_of(x), "the extents of a square matrix");
  return b.reshape(x, joined(extents_between(x, 0, row_axis(x)), {order, order}));
}

const Value* transposed(Builder& b, const Value* x) {
  return b.swap_axes(x, row_axis(x), column_axis(x));
}

const Value* identity(Builder& b, const Size& rows, const Size& columns, DType dtype) {
  return b.cast(b.equal(ops::diagonal_offsets(b, rows, columns), 0), dtype);
}

Term offsets_in(Builder& b, const Value* x) {
  return {b, ops::diagonal_offsets(b, rows_of(x), columns_of(x))};
}

const Value* symmetric(Builder& b, const Value* x, bool upper) {
  const Term is_given = upper ? offsets_in(b, x) >= 0 : offsets_in(b, x) <= 0;
  return b.select(is_given.value(), x, conjugate(b, transposed(b, x)));
}

const Value* permuted_rows(Builder& b, const Value* x, const Value* order) {
  x = stretched(b, x, extents_between(order, 0, column_axis(order)));
  const Value* indices = b.broadcast(as_column(b, order).value(), x->shape());
  return b.call(ops::GatherElements{row_axis(x), false}, {x, indices});
}

const Value* first_fault(Builder& b, const Term& is_faulty) {
  const Axes last = {column_axis(is_faulty.value())};
  const Term place = Term(b, b.iota(columns_of(is_faulty.value()))).to(DType::Int32) + 1;
  const Term first = where(is_faulty, place, INT32_MAX).reduce(ReduceKind::Min, last);
  return b.squeeze(where(first == INT32_MAX, 0, first).value(), last);
}

const Value* checked(Builder& b, const Value* x, const Value* info, const std::string& complaint) {
  return b.call(ops::Expect{complaint}, {x, b.equal(info, 0)});
}

Solution solve(Builder& b, const Value* a, const Value* sides) {
  if (is_complex(a)) return solve_complex(b, a, sides);
  auto [x, pivots] = eliminated(b, FactorizationKind::Solve, a, sides);
  // A matrix has one verdict, however many systems it serves.
  const Shape own = b.with_rank(a, x->rank())->shape();
  for (std::int64_t axis = 0; axis < row_axis(x); ++axis) {
    pivots = b.slice(pivots, axis, 0, b.symbols().simplify(min(own[axis], x->shape()[axis])));
  }
  const Value* info = first_fault(b, Term(b, pivots) == 0);
  const Shape batch = extents_between(a, 0, row_axis(a));
  return {x, product(x->shape()) == 0 ? b.full(batch, 0, DType::Int32) : b.reshape(info, batch)};
}

Solution inverse(Builder& b, const Value* a) {
  return solve(b, a, identity(b, rows_of(a), rows_of(a), a->dtype()));
}

const Value* solve_triangular(Builder& b, const Value* a, const Value* sides, Triangle triangle) {
  if (triangle.has_unit_diagonal) a = b.select((offsets_in(b, a) == 0).value(), 1, a);
  // Read backwards, an upper triangle is a lower one.
  const auto in_order = [&](const Value* x, std::int64_t axis) {
    return triangle.is_upper ? reversed(b, x, axis) : x;
  };
  a = in_order(in_order(a, row_axis(a)), column_axis(a));
  const Value* x =
      eliminated(b, FactorizationKind::Substitute, a, in_order(sides, row_axis(sides))).first;
  return in_order(x, row_axis(x));
}

Reflections Reflections::of_qr(Builder& b, const Value* x) {
  const Term scales = scale_of({b, x}, {row_axis(x)});
  const Value* y = ops::factorize(b, FactorizationKind::Reflect,
                                  {(Term(b, x) / scales).value(), b.full({1}, 0, x->dtype())});
  const std::int64_t last = column_axis(x);
  const Term packed(b, b.slice(y, last, 0, columns_of(x)));
  const Value* tau = b.squeeze(b.slice(y, last, columns_of(x), 1), {last});
  return {where(offsets_in(b, x) >= 0, packed * scales, packed).value(),
          b.slice(tau, last - 1, 0, b.symbols().simplify(min(rows_of(x), columns_of(x))))};
}

// With the normals as the columns of V, and D = diag(tau), Q = I - V (I + D S)^-1 D V^T, where S is
// the part of V^T V above its diagonal.
const Value* Reflections::times(Builder& b, const Value* x, bool transposes) const {
  const Value* given = b.slice(packed, column_axis(packed), 0, columns_of(tau));
  const Term offsets = offsets_in(b, given);
  const Value* normals = where(offsets < 0, {b, given}, (offsets == 0).to(x->dtype())).value();
  const auto projected = [&](const Value* y) {
    return (as_column(b, tau) * Term(b, b.matmul(transposed(b, normals), y))).value();
  };
  const Value* overlaps = projected(normals);
  const Value* weights = solve_triangular(b, overlaps, projected(x), {!transposes, true});
  return b.sub(x, b.matmul(normals, weights));
}

const Value* Reflections::first_columns(Builder& b, const Size& count) const {
  return times(b, identity(b, rows_of(packed), count, packed->dtype()));
}

SingularValues::SingularValues(Builder& b, const Value* x)
    : b_(b),
      is_transposed_(b.symbols().bounds(rows_of(x)).max > b.symbols().bounds(columns_of(x)).max),
      scale_(scale_of({b, x}, {row_axis(x), column_axis(x)}).value()),
      turned_(rotated(b, b.div(finite(b, is_transposed_ ? transposed(b, x) : x), scale_))),
      columns_(is_transposed_ ? rows_of(x) : columns_of(x)) {
  const Term rows(b, b.slice(turned_, column_axis(x), 0, columns_));
  const Values order = sorted(b, Term(b, row_sums(b, rows * rows)).sqrt().value(), true);
  turned_ = permuted_rows(b, turned_, order[1]);
  lengths_ =
      b.slice(order[0], row_axis(x), 0, b.symbols().simplify(min(rows_of(x), columns_of(x))));
}

const Value* SingularValues::values() const {
  return b_.mul(lengths_, b_.squeeze(scale_, {column_axis(scale_)}));
}

const Value* SingularValues::directions() const {
  const Value* rows = b_.slice(turned_, row_axis(turned_), 0, columns_of(lengths_));
  return b_.slice(rows, column_axis(rows), 0, columns_);
}

// Where a singular value is 0 its row says nothing, and a QR supplies a direction.
std::pair<const Value*, const Value*> SingularValues::vectors(bool is_full) const {
  const Size count = columns_of(lengths_);
  const Size rows = rows_of(turned_);
  const Reflections basis = Reflections::of_qr(b_, transposed(b_, directions()));
  const Value* right = transposed(b_, basis.first_columns(b_, is_full ? columns_ : count));

  const std::int64_t axis = row_axis(turned_);
  const Value* turns = b_.slice(turned_, axis + 1, columns_, rows);
  const Term first(b_, b_.slice(turns, axis, 0, count));
  const Term is_opposite = as_column(b_, ops::diagonal(b_, basis.packed)) < 0;
  Values parts = {where(is_opposite, -first, first).value()};
  if (is_full && rows != count) parts.push_back(b_.slice(turns, axis, count, rows - count));
  const Value* left = transposed(b_, b_.concat(parts, axis));
  if (is_transposed_) return {transposed(b_, right), transposed(b_, left)};
  return {left, right};
}

const Value* SingularValues::pseudo_inverse(const Term& counts) const {
  const std::int64_t axis = row_axis(turned_);
  const Term lengths(b_, lengths_);
  const Term weights = as_column(b_, where(counts, 1 / lengths, 0).value());
  const Value* turns = b_.slice(b_.slice(turned_, axis, 0, columns_of(lengths_)), axis + 1,
                                columns_, rows_of(turned_));
  const Value* units = (Term(b_, directions()) * weights).value();
  const Value* result =
      b_.matmul(transposed(b_, units), (Term(b_, turns) * weights / Term(b_, scale_)).value());
  return is_transposed_ ? transposed(b_, result) : result;
}

// Once a shift has made the eigenvalues positive, the singular vectors are the eigenvectors.
std::pair<const Value*, const Value*> eigenpairs(Builder& b, const Value* x) {
  const Axes both = {row_axis(x), column_axis(x)};
  const Size order = rows_of(x);
  const Term scale = scale_of({b, x}, both);
  const Term a = Term(b, finite(b, x)) / scale;
  const Term shift = (a * a).sum(both).sqrt() * Term(b, identity(b, order, order, x->dtype()));
  const Term turns(b, b.slice(rotated(b, (a + shift).value()), both[1], order, order));
  const Term vectors = turns / (turns * turns).sum({both[1]}).sqrt();
  const Term images(b, b.matmul(vectors.value(), a.value()));
  const Values values = sorted(b, row_sums(b, images * vectors * scale), false);
  return {values[0], transposed(b, permuted_rows(b, vectors.value(), values[1]))};
}

}  // namespace offramp::torch

// The factorizations as loops of steps that each rewrite a whole matrix, for a back end that has no
// kernel for them. backends/factorization.h has the same steps, element by element.

#include "ops/builder.h"
#include "ops/control.h"
#include "ops/factorization.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::ops {
namespace {

using enum FactorizationKind;

constexpr std::int64_t kLeastWidth = 9;

/// A graph cannot stop when the rotations have converged, which takes fewer sweeps than this.
constexpr std::int64_t kSweeps = 16;

/// Step `k`, an int64 of rank 0, on matrices [count, rows, width]. Padding follows column `last`.
class MatrixStep {
 public:
  MatrixStep(Builder& b, const Factorize& op, const Value* k, const Shape& shape, const Size& last)
      : b_(b),
        op_(op),
        k_(k),
        rows_(shape[1]),
        last_(last),
        row_(b.along_axis(b.iota(shape[1]), 1, 3)),
        column_(b.along_axis(b.iota(shape[2]), 2, 3)) {}

  const Value* eliminate(const Value* x) const {
    const bool pivots = op_.kind == Lu || op_.kind == Solve;
    if (pivots) x = with_best_pivot(x);
    const Value* top = at_k(x, 1);
    const Value* pivot = at_k(top, 2);
    const Value* factors = b_.div(at_k(x, 2), pivots ? nonzero(pivot) : pivot);
    const Value* rows = op_.kind == Solve ? negated(b_.equal(row_, k_)) : b_.less(k_, row_);
    const Value* columns = op_.kind == Substitute ? negated(in_matrix()) : b_.less(k_, column_);
    if (op_.kind == Lu) columns = both(columns, in_matrix());
    x = b_.select(both(rows, columns), b_.sub(x, b_.mul(factors, top)), x);
    return b_.select(both(rows, b_.equal(column_, k_)), factors, x);
  }

  const Value* reflect(const Value* x) const {
    const Value* column = at_k(x, 2);
    const Value* head = at_k(column, 1);
    const Value* tail = b_.select(b_.less(k_, row_), column, 0);
    const Value* squares = sum_of_squares(b_, tail, {1});
    const Value* is_done = b_.equal(squares, 0);
    const Value* length = b_.unary(UnaryKind::Sqrt, b_.add(squares, b_.mul(head, head)));
    const Value* image = b_.select(b_.less(head, 0), length, b_.unary(UnaryKind::Neg, length));
    const Value* tau = b_.select(is_done, 0, b_.div(b_.sub(image, head), image));
    const Value* is_top = b_.equal(row_, k_);
    const Value* normal = b_.select(is_top, 1, b_.div(tail, nonzero(b_.sub(head, image))));
    const Value* dots = b_.mul(b_.reduce(ReduceKind::Sum, b_.mul(normal, x), {1}), tau);
    x = b_.select(both(b_.less(k_, column_), in_matrix()), b_.sub(x, b_.mul(normal, dots)), x);
    const Value* kept = b_.select(is_top, b_.select(is_done, head, image), normal);
    return noted(b_.select(both(b_.equal(column_, k_), b_.less_equal(k_, row_)), kept, x), tau);
  }

  /// Each row meets the one whose number adds up to k with its own, modulo an odd `period`.
  const Value* rotate(const Value* x, const Size& period) const {
    const Value* own = b_.iota(rows_);
    const Value* other =
        b_.binary(BinaryKind::Rem, b_.sub(b_.add(k_, b_.size(period)), own), b_.size(period));
    other = b_.select(b_.less(other, b_.size(rows_)), other, own);
    const Value* y = b_.call(Gather{1, false}, {x, other});
    const Value* left = b_.slice(x, 2, 0, op_.columns);
    const Value* squares = sum_of_squares(b_, left, {2});
    const Value* others = b_.call(Gather{1, false}, {squares, other});
    const Value* dot = b_.mul(left, b_.slice(y, 2, 0, op_.columns));
    dot = b_.reduce(ReduceKind::Sum, dot, {2});

    // Of two equally long rows, one must turn each way.
    const Value* gap = b_.sub(others, squares);
    const Value* order = b_.cast(b_.along_axis(b_.sub(other, own), 1, 3), x->dtype());
    const Value* sign = b_.unary(UnaryKind::Sign, b_.select(b_.equal(gap, 0), order, gap));
    const Value* ratio = b_.div(b_.unary(UnaryKind::Abs, gap), b_.mul(dot, 2));
    const Value* root = b_.mul(hypotenuse(ratio), b_.unary(UnaryKind::Sign, dot));
    const Value* tangent = b_.select(b_.equal(dot, 0), 0, b_.div(sign, b_.add(ratio, root)));
    return b_.div(b_.sub(x, b_.mul(tangent, y)), hypotenuse(tangent));
  }

 private:
  const Value* with_best_pivot(const Value* x) const {
    const Value* sizes = b_.select(b_.less(row_, k_), -1, b_.unary(UnaryKind::Abs, at_k(x, 2)));
    const Value* best = arg_extreme(b_, ReduceKind::Max, sizes, 1);
    const Value* is_best = b_.equal(row_, best);
    const Value* chosen = b_.reduce(ReduceKind::Sum, b_.select(is_best, x, 0), {1});
    x = b_.select(b_.equal(row_, k_), chosen, b_.select(is_best, at_k(x, 1), x));
    return op_.kind == Lu ? noted(x, b_.cast(best, x->dtype())) : x;
  }

  /// Puts `note` at the end of row k.
  const Value* noted(const Value* x, const Value* note) const {
    return b_.select(both(b_.equal(row_, k_), b_.equal(column_, b_.size(last_))), note, x);
  }

  /// As a sum. TensorRT's builder may never end if both a row and a column of a matrix are
  /// gathered.
  const Value* at_k(const Value* x, std::int64_t axis) const {
    const Value* kept = b_.select(b_.equal(axis == 1 ? row_ : column_, k_), x, 0);
    return b_.reduce(ReduceKind::Sum, kept, {axis});
  }

  const Value* in_matrix() const { return b_.less(column_, b_.size(op_.columns)); }
  const Value* nonzero(const Value* x) const { return b_.select(b_.equal(x, 0), 1, x); }
  const Value* negated(const Value* x) const { return b_.unary(UnaryKind::Not, x); }
  const Value* both(const Value* x, const Value* y) const {
    return b_.binary(BinaryKind::And, x, y);
  }
  const Value* hypotenuse(const Value* x) const {
    return b_.unary(UnaryKind::Sqrt, b_.add(b_.mul(x, x), 1));
  }

  Builder& b_;
  const Factorize& op_;
  const Value* k_;
  Size rows_;
  Size last_;
  const Value* row_;
  const Value* column_;
};

}  // namespace

Values Factorize::decompose(Builder& b, const Values& in) const {
  const Shape& given = in[0]->shape();
  const Size rows = given.end()[-2];
  if (product(given) == 0) return in;
  // TensorRT's builder may never end on a narrower matrix, such as one of 4 columns.
  const Size spare = b.symbols().simplify(max(kLeastWidth - given.back(), 0));
  const Size batch = product(std::span(given).first(given.size() - 2));
  const Value* x = pad(b, b.reshape(in[0], {batch, rows, given.back()}), {0, 0, 0}, {0, 0, spare});
  const Shape shape = x->shape();
  const Size period = floor_div(rows, 2) * 2 + 1;
  const auto take = [&](Builder& inner, const Value* k, const Values& states) {
    const MatrixStep step(inner, *this, k, shape, given.back() - 1);
    if (kind == Rotate) return Values{step.rotate(states[0], period)};
    return Values{kind == Reflect ? step.reflect(states[0]) : step.eliminate(states[0])};
  };
  const Size count = b.symbols().simplify(kind == Rotate ? period * kSweeps : min(rows, columns));
  return {b.reshape(b.slice(loop(b, count, {x}, take)[0], 2, 0, given.back()), given)};
}

}  // namespace offramp::ops

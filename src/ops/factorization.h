#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// What is done to the rows of a matrix A, and of the columns that follow it.
///
/// - `Lu`, of [A | numbers | anything]: Gaussian elimination with partial pivoting, which leaves U,
///   and L below it. The numbers move with their rows, and the last column gets each step's pivot.
/// - `LuInOrder`, of [A]: the same without pivoting.
/// - `Solve`, of [A | B]: Gauss and Jordan's, with partial pivoting. `Substitute`: the same
/// without,
///   for A's lower triangle. Each row of B, divided by its element of A's diagonal, is the
///   solution.
/// - `Reflect`, of [A | anything]: Householder's QR as LAPACK leaves it, with its factors tau in
/// the
///   last column.
/// - `Rotate`, of [A | B | anything]: Jacobi's rotations, until the rows of A are orthogonal. No
///   element of A may be far above 1, and a row below the square of the precision counts as 0.
OFFRAMP_ENUM(FactorizationKind, Lu, LuInOrder, Solve, Substitute, Reflect, Rotate);

/// [..., rows, width] of float32 or float64, and a result of the same type.
struct Factorize {
  static constexpr std::string_view name = "factorize";
  FactorizationKind kind = FactorizationKind::Lu;
  Size columns;  ///< Those of A.
  OFFRAMP_FIELDS(kind, columns);

  std::string label() const { return to_text(kind); }
  bool is_batch_axis(std::int64_t place, std::int64_t rank) const { return place < rank - 2; }
  Flops flops(const Node& node) const { return flops_over(node.output()->shape(), {columns}); }

  Types infer(Operands& in) const;
  Values decompose(Builder& b, const Values& in) const;
};

using FactorizationOps = OpList<Factorize>;

/// A `Factorize` of the parts side by side, of which the first is A. They stretch to its rows.
const Value* factorize(Builder& b, FactorizationKind kind, Values parts);

struct LuFactors {
  const Value* packed;  ///< U, and below it L without its diagonal of ones.
  const Value* swaps;   ///< int64 [..., steps]: the row that each step swaps its own with.
  const Value* order;   ///< int64 [..., rows]: the row of A that each row of L U is.

  /// [...]: the determinant of the permutation.
  const Value* parity(Builder& b) const;
};

/// Of float32 or float64.
LuFactors lu(Builder& b, const Value* x, bool pivots = true);

/// The main diagonal of each matrix.
const Value* diagonal(Builder& b, const Value* x);

/// The product along the last axis, which goes.
const Value* product_of_row(Builder& b, const Value* x);

}  // namespace offramp::ops

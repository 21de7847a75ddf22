#pragma once

#include "import/torch/operators/term.h"
#include "ops/factorization.h"

// Linear algebra on batches of matrices of float32 or float64, whose leading axes stretch.

namespace offramp::torch {

class Call;

/// An argument that holds such matrices. A narrower float is widened.
const Value* matrices(Builder& b, Call& call, const std::string& name);
const Value* square_matrices(Builder& b, Call& call, const std::string& name);

const Value* transposed(Builder& b, const Value* x);
const Value* identity(Builder& b, const Size& rows, const Size& columns, DType dtype);

/// How far above the main diagonal each element of `x` lies.
Term offsets_in(Builder& b, const Value* x);

/// The symmetric matrices that have this triangle of `x`.
const Value* symmetric(Builder& b, const Value* x, bool upper);

/// Row i of the result is row `order[..., i]` of `x`.
const Value* permuted_rows(Builder& b, const Value* x, const Value* order);

/// LAPACK's `info`, an int32 [...]: where `is_faulty` [..., n] first holds, counted from 1, or 0.
const Value* first_fault(Builder& b, const Term& is_faulty);

/// `x`, but an error unless each `info` is 0.
const Value* checked(Builder& b, const Value* x, const Value* info, const std::string& complaint);

struct Solution {
  const Value* x;
  const Value* info;  ///< The first pivot that is 0.
};

/// Of A X = B. These may be complex.
Solution solve(Builder& b, const Value* a, const Value* sides);
Solution inverse(Builder& b, const Value* a);

struct Triangle {
  bool is_upper = false;
  bool has_unit_diagonal = false;
};

/// Of A X = B. Only that triangle of A is read.
const Value* solve_triangular(Builder& b, const Value* a, const Value* sides, Triangle triangle);

/// A product Q of Householder's reflections, as LAPACK holds it.
struct Reflections {
  const Value* packed;  ///< Their normals lie below the diagonal. After a QR, R lies above them.
  const Value* tau;

  static Reflections of_qr(Builder& b, const Value* x);

  /// Q x, or the transpose of Q times x.
  const Value* times(Builder& b, const Value* x, bool transposes = false) const;
  const Value* first_columns(Builder& b, const Size& count) const;
};

/// A singular value decomposition, in descending order.
class SingularValues {
 public:
  SingularValues(Builder& b, const Value* x);

  const Value* values() const;

  /// U and the transpose of V. If `is_full` they are square.
  std::pair<const Value*, const Value*> vectors(bool is_full) const;

  /// Of the singular values, those for which `counts` [..., values] is false are taken for 0.
  const Value* pseudo_inverse(const Term& counts) const;

 private:
  const Value* directions() const;

  Builder& b_;
  bool is_transposed_;              // So that the rows, which are turned, are the fewer.
  const Value* scale_;              // [..., 1, 1]
  const Value* turned_;             // [A | I] after the rotations, with its longest row first.
  const Value* lengths_ = nullptr;  // Of A's rows there, for as many as have a singular value.
  Size columns_;
};

/// Of symmetric matrices: the eigenvalues in ascending order, and their vectors as columns.
std::pair<const Value*, const Value*> eigenpairs(Builder& b, const Value* x);

}  // namespace offramp::torch

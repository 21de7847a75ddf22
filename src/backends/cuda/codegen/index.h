#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/codegen/expr.h"
#include "ir/type.h"

namespace offramp::cuda {

/// An integer in a kernel, kept as a sum of multiples of variables. That form shows which accesses
/// are neighbours, and which divisions need not be done.
class Index {
 public:
  struct Variable;

  struct Term {
    std::shared_ptr<const Variable> variable;
    Size factor;
  };

  // NOLINTBEGIN(google-explicit-constructor)
  Index(Size offset = 0) : offset_(std::move(offset)) {}
  Index(std::int64_t offset) : offset_(offset) {}
  // NOLINTEND(google-explicit-constructor)
  explicit Index(Variable variable);
  Index(std::vector<Term> terms, Size offset);

  const std::vector<Term>& terms() const { return terms_; }
  const Size& offset() const { return offset_; }

  /// Puts `x` for each `x / d * d + x % d`.
  Index recombined() const;

  friend Index operator+(const Index& left, const Index& right);
  friend Index operator*(const Index& index, const Size& factor);
  friend bool operator==(const Index& left, const Index& right);

 private:
  std::vector<Term> terms_;  // By name, each variable once.
  Size offset_;
};

/// It lies from 0 up to `extent`, wherever the result that it leads to is used.
struct Index::Variable {
  struct Remainder {
    Index dividend;
    Size divisor;
    Expr quotient;  ///< The variable for the other half of the division.
  };

  Expr name;
  Size extent;
  std::optional<Remainder> remainder = std::nullopt;
};

/// An element of a tensor: an index for each axis.
using Position = std::vector<Index>;

/// Where the element lies in row-major order.
Index flatten(const Position& position, const Shape& shape);

/// The quotient, if algebra shows that nothing remains.
std::optional<Size> exact_quotient(const Size& dividend, const Size& divisor);

/// The largest power of two up to `most` that is known to divide `size`.
std::int64_t power_of_two_in(const Size& size, std::int64_t most);

}  // namespace offramp::cuda

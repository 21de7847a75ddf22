#pragma once

#include <string_view>

#include "ir/graph.h"
#include "support/error.h"

namespace offramp {

/// What a type rule sees of a node, with the checks that most rules need.
class Operands {
 public:
  Operands(Types types, const Bodies& bodies, Symbols& symbols)
      : types_(std::move(types)), bodies_(bodies), symbols_(symbols) {}

  /// Those of a node, which must outlive this.
  Operands(const Node& node, Symbols& symbols)
      : values_(node.inputs), bodies_(node.bodies), symbols_(symbols) {}

  std::size_t size() const { return types_.size() + values_.size(); }
  const Type& operator[](std::size_t index) const;
  const Bodies& bodies() const { return bodies_; }
  Symbols& symbols() { return symbols_; }

  void expect_count(std::size_t count) const { expect_count(count, count); }
  void expect_count(std::size_t least, std::size_t most) const;
  void expect_rank(std::size_t index, std::int64_t rank) const;
  void expect_type(std::size_t index, const Type& type);
  void expect_float(std::size_t index) const;
  void expect_indices(std::size_t index) const;

  /// Checks that the axis exists in the first operand.
  void expect_axis(std::int64_t axis) const;

  /// Checks that the axes exist in the first operand, and ascend.
  void expect_axes(const Axes& axes) const;

  /// The element type that the operands from `first` on must share.
  DType common_dtype(std::size_t first = 0) const;

  /// Requires two sizes to be equal, and returns the simpler. `what` names both of them.
  Size equal(const Size& left, const Size& right, std::string_view what) {
    return symbols_.unify(left, right, what);
  }

  void at_most(const Size& left, const Size& right, std::string_view what) {
    if (symbols_.known_at_most(left, right)) return;
    symbols_.require({left, Requirement::Relation::AtMost, right, std::string(what)});
  }

  /// The common shape of two of one rank, in which an extent of literally 1 stretches.
  Shape broadcast(const Shape& left, const Shape& right);

  /// The common shape of all the operands.
  Shape broadcast();

  /// Checks that an operand stretches to `shape`.
  void expect_stretches_to(std::size_t index, const Shape& shape);

 private:
  Types types_;  // One of these two is empty.
  std::span<const Value* const> values_;
  const Bodies& bodies_;
  Symbols& symbols_;
};

}  // namespace offramp

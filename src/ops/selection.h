#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

// Operators whose results are as long as the data decides. They give int64 positions only, so
// that a gather, which any back end can run, moves the elements.

namespace offramp::ops {

/// The coordinates of the true elements, in row-major order: [count, rank].
struct NonZero {
  static constexpr std::string_view name = "nonzero";
  NewSize count;
  OFFRAMP_FIELDS(count);

  Flops flops(const Node& node) const { return node.input(0)->shape(); }

  Types infer(Operands& in) const {
    in.expect_count(1);
    require(in[0].dtype == DType::Bool, "it needs bools, but has {}", in[0]);
    return {{DType::Int64, {count.size(), in[0].rank()}}};
  }
};

/// Groups the equal rows of a matrix, in ascending order or in that of first appearance. Gives
/// each group's first row, each row's group, and each group's size. NaN equals NaN, and comes last.
struct Unique {
  static constexpr std::string_view name = "unique";
  NewSize count;
  bool sorted = true;
  OFFRAMP_FIELDS(count, sorted);

  Flops flops(const Node& node) const { return node.input(0)->shape(); }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_rank(0, 2);
    const Type per_group = {DType::Int64, {count.size()}};
    return {per_group, {DType::Int64, {in[0].shape[0]}}, per_group};
  }
};

/// (boxes [batch, n, 4], scores [batch, classes, n], limit, overlap, and optionally a threshold).
/// For each item and class, takes up to `limit` boxes whose score exceeds the threshold, best
/// first, but none whose intersection over union with one already taken exceeds `overlap`.
/// A box is two opposite corners. Gives [count, 3]: the item, the class and the box.
struct NonMaxSuppression {
  static constexpr std::string_view name = "non_max_suppression";
  NewSize count;
  OFFRAMP_FIELDS(count);

  Flops flops(const Node& /*node*/) const { return std::nullopt; }
  Role role(std::size_t operand) const { return operand == 0 ? Role::Coordinates : Role::Data; }

  Types infer(Operands& in) const {
    in.expect_count(4, 5);
    in.expect_rank(1, 3);
    in.expect_type(0, {DType::Float32, {in[1].shape[0], in[1].shape[2], 4}});
    in.expect_float(1);
    in.expect_type(2, {DType::Int64, {}});
    for (std::size_t index = 3; index < in.size(); ++index) {
      in.expect_type(index, {DType::Float32, {}});
    }
    return {{DType::Int64, {count.size(), 3}}};
  }
};

using SelectionOps = OpList<NonZero, Unique, NonMaxSuppression>;

/// A new symbol for a count that cannot exceed `most`.
NewSize new_count(Builder& b, std::string_view hint, const Size& most);

/// `NonZero` on any element type.
const Value* nonzero(Builder& b, const Value* x);

/// The slices along `axis` at which the vector `condition` holds. It may be shorter than the axis.
const Value* compress(Builder& b, const Value* x, const Value* condition, std::int64_t axis);

/// The distinct slices along `axis`, and then the three results of `Unique`.
Values unique(Builder& b, const Value* x, std::int64_t axis, bool sorted);

}  // namespace offramp::ops

#pragma once

#include "ir/operands.h"
#include "ops/operators.h"

namespace offramp::ops {

/// The `k` largest or smallest elements along `axis`, in order, and their int64 indices. With the
/// whole extent for `k`, it is a stable sort: of equal elements the earlier comes first. NaN is
/// larger than any number.
struct TopK {
  static constexpr std::string_view name = "top_k";
  std::int64_t axis = 0;
  Size k;
  bool largest = true;
  OFFRAMP_FIELDS(axis, k, largest);

  Facts facts() const { return {.suits_16_bits = true}; }
  bool is_batch_axis(std::int64_t place, std::int64_t /*rank*/) const { return place != axis; }

  Types infer(Operands& in) const {
    in.expect_count(1);
    in.expect_axis(axis);
    Shape shape = in[0].shape;
    in.at_most(0, k, "the number of elements to keep");
    in.at_most(k, shape[axis], "the number of elements to keep");
    shape[axis] = k;
    return {{in[0].dtype, shape}, {DType::Int64, shape}};
  }
};

using SortingOps = OpList<TopK>;

/// The largest power of two that `size` may reach, or 0.
std::int64_t highest_bit(Builder& b, const Size& size);

/// Where each element of `x` belongs among the rising last axis of `sequence`, which is a vector or
/// has the other axes of `x`.
const Value* search_sorted(Builder& b, const Value* sequence, const Value* x, bool after_equals);

}  // namespace offramp::ops

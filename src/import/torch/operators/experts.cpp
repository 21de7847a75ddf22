// What a mixture of experts needs besides a sort: counts, and products of groups of rows.

#include "ops/experts.h"

#include <cmath>

#include "import/torch/importers.h"
#include "import/torch/operators/operands.h"
#include "ops/histogram.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

const Value* histogram(Builder& b, Call& call) {
  const Value* x = call.self();
  const std::int64_t bins = call.integer("bins", 100);
  const double low = call.real("min", 0);
  const double high = call.real("max", 0);
  require(bins > 0, "bins must be positive, but is {}", bins);
  require(std::isfinite(low) && std::isfinite(high), "its range is not finite");
  const Value* counts = low == high ? ops::histogram_of_range(b, x, bins)
                                    : b.call(ops::Histogram{bins, low, high}, {x});
  return b.cast(counts, call.result_dtype());
}

/// Weights mostly come transposed, and folding would copy them at each of two transposes.
const Value* transposed_matrices(Builder& b, const Value* x) {
  const auto* earlier = produced_by<ops::Transpose>(x);
  return earlier != nullptr && earlier->order == Axes{0, 2, 1} ? x->producer->input(0)
                                                               : b.swap_axes(x, 1, 2);
}

/// One product for each group of the inner axis.
const Value* products_of_parts(Builder& b, const Value* left, const Value* right,
                               const Value* ends) {
  const Value* groups = b.along_axis(b.iota(ends->shape()[0]), 0, 2);
  const Value* is_member = b.equal(groups, ops::group_numbers(b, ends, left->shape()[1]));
  return b.matmul(b.select(b.unsqueeze(is_member, {1}), left, 0),
                  b.select(b.unsqueeze(is_member, {2}), right, 0));
}

/// The offsets divide the operand of rank 2, or else the inner axis of both.
auto grouped_product(const std::string& left_name, const std::string& right_name) {
  return [=](Builder& b, Call& call) {
    call.ignore("out_dtype");
    const Value* left = of_rank_at_least(typed(b, call, left_name), 2, "the left operand");
    const Value* right = of_rank_at_least(typed(b, call, right_name), 2, "the right operand");
    if (left->rank() > 2 && right->rank() > 2) return b.matmul(left, right);
    const Value* ends = of_rank(call.tensor("offs"), 1, "the offsets");
    if (right->rank() > 2) {
      return b.call(ops::GroupedLinear(), {left, transposed_matrices(b, right), ends});
    }
    if (left->rank() == 2) return products_of_parts(b, left, right, ends);
    return b.swap_axes(b.call(ops::GroupedLinear(), {b.swap_axes(right, 0, 1), left, ends}), 0, 1);
  };
}

}  // namespace

void add_experts(Importers& table) {
  table.add("_grouped_mm", grouped_product("self", "mat2"));
  table.add("histc", histogram);
  table.add("transformers::grouped_mm_fallback", grouped_product("input", "weight"));
}

}  // namespace offramp::torch

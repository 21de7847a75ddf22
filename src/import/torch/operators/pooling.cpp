#include "ops/pooling.h"

#include "import/torch/operators/layers.h"
#include "import/torch/operators/operands.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace offramp::torch {
namespace {

using ops::PoolKind;
using ops::ReduceKind;

ops::Pool read_pool(Call& call, PoolKind kind, std::int64_t count) {
  ops::Pool op;
  op.kind = kind;
  op.kernel = per_axis(call, "kernel_size", count);
  op.strides = per_axis(call, "stride", count, op.kernel);
  op.dilations = per_axis(call, "dilation", count, {1});
  op.pads_before = op.pads_after = to_shape(per_axis(call, "padding", count, {0}));
  op.ceil_mode = call.flag("ceil_mode");
  return op;
}

Values max_pool(Builder& b, Call& call, std::int64_t count) {
  const Batched x(b, call.self(), count);
  const ops::Pool op = read_pool(call, PoolKind::Max, count);
  Values results = {x.restored(b.call(op, {x.input()}))};
  if (call.result_count() > 1)
    results.push_back(x.restored(ops::max_pool_indices(b, op, x.input())));
  return results;
}

/// The sum of each window of `op`, exactly, with `padding` for the padding that it names.
const Value* window_sums(Builder& b, const ops::Pool& op, const Value* x, double padding) {
  const Shape result = ops::pooled_shape(b, op, x);
  const Shape from = extents_between(x, 2, x->rank());
  ops::Convolution summing = {op.strides, op.dilations, Shape(from.size(), 0), {}};
  Shape after = {0, 0};
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    const Size reached = op.padding_with_overhang(axis, from[axis], result[axis + 2]);
    after.push_back(min(reached, op.pads_after[axis]));
    summing.pads_after.push_back(max(reached - op.pads_after[axis], 0));
  }
  const Value* planes = b.reshape(x, joined({result[0] * result[1], 1}, from));
  planes = ops::pad(b, planes, joined({0, 0}, op.pads_before), after, ops::PadMode::Constant,
                    b.scalar(padding, x->dtype()));
  const Value* ones = b.full(joined({1, 1}, to_shape(op.kernel)), 1, x->dtype());
  return b.reshape(b.call(summing, {planes, ones}), result);
}

Values average_pool(Builder& b, Call& call, std::int64_t count) {
  const Batched batched(b, typed(b, call, "self"), count);
  ops::Pool op = read_pool(call, PoolKind::Average, count);
  op.count_padding = call.flag("count_include_pad", true);
  if (is_float(call.result_dtype()) && !call.has("divisor_override")) {
    return {batched.restored(b.call(op, {batched.input()}))};
  }
  const Value* x = b.widen(batched.input());
  const Value* ones = b.full(joined({1, 1}, extents_between(x, 2, x->rank())), 1, x->dtype());
  const Value* divisors = call.has("divisor_override")
                              ? call.scalar("divisor_override").tensor(b, x->dtype())
                              : window_sums(b, op, ones, op.count_padding ? 1 : 0);
  const Value* y = b.div(window_sums(b, op, x, 0), divisors);
  return {batched.restored(b.cast(y, call.result_dtype()))};
}

/// Divides one axis into `count` windows that cover it, and overlap by at most one element.
class AdaptiveWindows {
 public:
  AdaptiveWindows(Builder& b, const Value* x, std::int64_t axis, const Size& count)
      : b_(b), axis_(axis) {
    const Size& extent = x->shape()[axis];
    const Size divisor = b.symbols().simplify(max(count, 1));
    const Value* scaled = b.mul(b.iota(count), b.size(extent));
    const Value* starts = b.div(scaled, b.size(divisor));
    const Value* lasts = b.div(b.add(scaled, b.size(extent - 1)), b.size(divisor));
    const Size widest = b.symbols().simplify(min(ceil_div(extent, divisor) + 1, extent));
    const Value* places = b.add(b.unsqueeze(b.iota(widest), {1}), starts);
    indices_ = b.min(places, lasts);
    inside_ = b.unsqueeze(b.less_equal(places, lasts), axes_between(2, x->rank() - axis + 1));
  }

  /// `x` with the axis replaced by [elements of a window, windows]. A short one repeats its last.
  const Value* unfold(const Value* x) const { return b_.call(ops::Gather{axis_}, {x, indices_}); }

  const Value* averages(const Value* x) const {
    const Value* terms = b_.select(inside_, unfold(x), 0);
    const Value* counts = b_.reduce(ReduceKind::Sum, b_.cast(inside_, x->dtype()), {0});
    return b_.squeeze(b_.div(b_.reduce(ReduceKind::Sum, terms, {axis_}), counts), {axis_});
  }

 private:
  Builder& b_;
  std::int64_t axis_;
  const Value* indices_ = nullptr;
  const Value* inside_ = nullptr;
};

Shape output_size(Call& call, std::int64_t count) {
  Shape extents = call.sizes("output_size");
  if (extents.size() == 1) extents = Shape(count, extents[0]);
  require(std::ssize(extents) == count, "output_size must hold {}, but is {}",
          counted(count, "number"), extents);
  return extents;
}

/// Adaptive pooling as one reduction or one plain pool. Null if its windows differ.
const Value* pooled_evenly(Builder& b, PoolKind kind, const Value* x, const Shape& extents) {
  const Shape from = extents_between(x, 2, x->rank());
  Axes reduced;
  Dims kernel;
  bool is_reduction = true;
  for (std::int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != extents[axis]) reduced.push_back(axis + 2);
    is_reduction = is_reduction && (from[axis] == extents[axis] || extents[axis] == 1);
    if (extents[axis] == 0) return nullptr;
    const Size width = floor_div(from[axis], extents[axis]);
    if (width.is_constant() && width * extents[axis] == from[axis]) {
      kernel.push_back(width.constant());
    }
  }
  if (is_reduction) {
    return b.reduce(kind == PoolKind::Max ? ReduceKind::Max : ReduceKind::Mean, x, reduced);
  }
  if (kernel.size() < from.size()) return nullptr;
  const Shape none(from.size(), 0);
  return b.call(ops::Pool{kind, kernel, kernel, Dims(from.size(), 1), none, none}, {x});
}

Values adaptive_average_pool(Builder& b, Call& call, std::int64_t count) {
  const Batched x(b, typed(b, call, "self"), count);
  const Shape extents = output_size(call, count);
  if (const Value* y = pooled_evenly(b, PoolKind::Average, x.input(), extents)) {
    return {x.restored(y)};
  }
  const Value* y = b.widen(x.input());
  for (std::int64_t axis = 2; axis < y->rank(); ++axis) {
    if (y->shape()[axis] == extents[axis - 2]) continue;
    y = AdaptiveWindows(b, y, axis, extents[axis - 2]).averages(y);
  }
  return {x.restored(b.cast(y, call.result_dtype()))};
}

Values adaptive_max_pool(Builder& b, Call& call, std::int64_t count) {
  const Batched x(b, call.self(), count);
  const Shape extents = output_size(call, count);
  const Value* y = x.input();
  const Shape spatial = extents_between(y, 2, y->rank());
  const Value* indices = b.broadcast(b.reshape(b.iota(product(spatial)), spatial), y->shape());
  // From the last axis backwards, so that the first of equal maxima wins, or the last NaN.
  for (std::int64_t axis = y->rank() - 1; axis >= 2; --axis) {
    const AdaptiveWindows windows(b, y, axis, extents[axis - 2]);
    const Value* seen = windows.unfold(y);
    const Value* largest = b.reduce(ReduceKind::Max, seen, {axis});
    const Value* numbers = b.cast(b.equal(seen, seen), DType::Float32);
    const Value* winners =
        b.select(b.equal(largest, largest), ops::arg_extreme(b, ReduceKind::Max, seen, axis),
                 ops::arg_extreme(b, ReduceKind::Min, numbers, axis, /*last=*/true));
    indices = b.call(ops::GatherElements{axis}, {windows.unfold(indices), winners});
    indices = b.squeeze(indices, {axis});
    y = b.squeeze(largest, {axis});
  }
  const Value* even = pooled_evenly(b, PoolKind::Max, x.input(), extents);
  return {x.restored(even != nullptr ? even : y), x.restored(indices)};
}

Values max_unpool(Builder& b, Call& call, std::int64_t count) {
  // These only serve to check the output's size.
  for (const char* name : {"padding", "stride"}) call.ignore(name);
  const Value* x = call.self();
  const Shape planes = extents_between(x, 0, x->rank() - count);
  const Shape extents = output_size(call, count);
  const Value* starts = b.mul(b.iota(product(planes)), b.size(product(extents)));
  const Value* indices =
      b.add(call.tensor("indices"), b.reshape(starts, joined(planes, Shape(count, 1))));
  return {ops::max_unpool(b, x, indices, joined(planes, extents))};
}

}  // namespace

void add_pooling(Importers& table) {
  for (const std::int64_t count : {1, 2, 3}) {
    const auto add = [&](std::string_view pattern, decltype(max_pool)* pool) {
      table.add(fmt::format(fmt::runtime(pattern), count),
                [pool, count](Builder& b, Call& call) { return pool(b, call, count); });
    };
    add("adaptive_avg_pool{}d", adaptive_average_pool);
    add("adaptive_max_pool{}d", adaptive_max_pool);
    add("avg_pool{}d", average_pool);
    add("max_pool{}d", max_pool);
    add("max_pool{}d_with_indices", max_pool);
    if (count == 1) continue;
    add("_adaptive_avg_pool{}d", adaptive_average_pool);
    add("max_unpool{}d", max_unpool);
  }
}

}  // namespace offramp::torch

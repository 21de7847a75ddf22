#include "import/onnx/importers.h"
#include "import/onnx/operators/axes.h"

namespace offramp::onnx {
namespace {

using ops::ReduceKind;
using Reduction = std::function<const Value*(Builder&, const Value*, const Axes&)>;

/// Splits every axis in two, a kept and a reduced one, of which the call leaves one an extent of 1.
const Value* reduce_computed_axes(Builder& b, Site& node, const Reduction& reduction,
                                  const AxisList& axes, bool keeps_axes) {
  const Value* x = node.input(0);
  const Value* extents = b.sizes(x->shape());
  const Shape kept = node.sizes(axes.spread(b.sizes(Shape(axes.count(), 1)), x->shape()));
  const Shape reduced = node.sizes(axes.spread(axes.pick(extents), Shape(x->rank(), 1)));
  Shape split;
  Axes odd;
  for (std::int64_t axis = 0; axis < x->rank(); ++axis) {
    split.insert(split.end(), {kept[axis], reduced[axis]});
    odd.push_back(2 * axis + 1);
  }
  const Value* result = reduction(b, b.reshape(x, split), odd);
  return b.reshape(result, keeps_axes ? kept : node.sizes(axes.others().pick(extents)));
}

auto reduce(const Reduction& reduction) {
  return [reduction](Builder& b, Site& node) {
    const Value* x = node.input(0);
    const bool keeps_axes = node.flag("keepdims", true);
    Axes axes = axes_between(0, node.flag("noop_with_empty_axes") ? 0 : x->rank());
    const Value* given = node.input_or_attribute(1, "axes");
    if (given != nullptr && product(given->shape()) != 0) {
      const AxisList list(b, node, given, x->rank());
      if (!list.known()) return reduce_computed_axes(b, node, reduction, list, keeps_axes);
      axes = *list.known();
    }
    const Value* result = reduction(b, x, axes);
    return keeps_axes ? result : b.squeeze(result, axes);
  };
}

auto reduce(ReduceKind kind) {
  return reduce(
      [kind](Builder& b, const Value* x, const Axes& axes) { return b.reduce(kind, x, axes); });
}

auto arg_extreme(ReduceKind kind) {
  return [kind](Builder& b, Site& node) {
    const Value* x = node.input(0);
    const std::int64_t axis = to_axis(node.integer("axis", 0), x->rank());
    const Value* result = ops::arg_extreme(b, kind, x, axis, node.flag("select_last_index"));
    return node.flag("keepdims", true) ? result : b.squeeze(result, {axis});
  };
}

/// `x` as three axes: those before a computed one, that one, and those after it.
const Value* around_axis(Builder& b, Site& node, const Value* x, const AxisList& axis) {
  const Value* extents = b.sizes(x->shape());
  const Value* all = b.iota(x->rank());
  const auto product_where = [&](const Value* condition) {
    return node.size(b.reduce(ReduceKind::Product, b.select(condition, extents, 1), {0}));
  };
  return b.reshape(x, {product_where(b.less(all, axis.tensor())), node.size(axis.pick(extents)),
                       product_where(b.less(axis.tensor(), all))});
}

auto cumulative(ReduceKind kind) {
  return [kind](Builder& b, Site& node) {
    const Value* x = node.input(0);
    const AxisList axis(b, node, node.input(1), x->rank());
    require(axis.count() == 1, "it needs one axis, but has {}", axis.count());
    const auto along = [&](std::int64_t chosen) {
      return ops::Cumulative{kind, chosen, node.flag("exclusive"), node.flag("reverse")};
    };
    if (axis.known()) return b.call(along(axis.known()->front()), {x});
    return b.reshape(b.call(along(1), {around_axis(b, node, x, axis)}), x->shape());
  };
}

}  // namespace

void add_reduction(Importers& table) {
  table.add("ArgMax", arg_extreme(ReduceKind::Max));
  table.add("ArgMin", arg_extreme(ReduceKind::Min));
  table.add("CumProd", cumulative(ReduceKind::Product));
  table.add("CumSum", cumulative(ReduceKind::Sum));
  table.add("ReduceL1", reduce(ops::l1_norm));
  table.add("ReduceL2", reduce(ops::l2_norm));
  table.add("ReduceLogSum", reduce(ops::log_sum));
  table.add("ReduceLogSumExp", reduce(ops::log_sum_exp));
  table.add("ReduceMax", reduce(ReduceKind::Max));
  table.add("ReduceMean", reduce(ReduceKind::Mean));
  table.add("ReduceMin", reduce(ReduceKind::Min));
  table.add("ReduceProd", reduce(ReduceKind::Product));
  table.add("ReduceSum", reduce(ReduceKind::Sum));
  table.add("ReduceSumSquare", reduce(ops::sum_of_squares));
}

}  // namespace offramp::onnx

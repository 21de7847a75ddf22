#include "precision/masks.h"

#include <algorithm>
#include <cmath>

#include "passes/masks.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

using passes::kAbsorbing;

/// The keys that the window and the bool mask leave to each query. Null for all.
const Value* shown_keys(Builder& b, const ops::Attention& op, const Values& operands,
                        const Value* choice) {
  const Value* rows = b.along_axis(b.iota(operands[0]->shape()[2]), 2, 4);
  const Value* positions = op.offset == 0 ? rows : b.add(rows, b.size(op.offset));
  return ops::restrict_mask(b, choice, op.window_mask(b, positions, operands[1]->shape()[2]));
}

/// The largest entry of each row, or 0 if that is not finite.
const Value* row_maxima(Builder& b, const Value* bias) {
  const Value* top = b.reduce(ops::ReduceKind::Max, bias, {3});
  return b.select(b.less(b.unary(ops::UnaryKind::Abs, top), INFINITY), top, 0);
}

bool is_all(const Value* x, float number) {
  return x->constant && std::ranges::all_of(elements<float>(x->constant->tensor),
                                            [&](float element) { return element == number; });
}

}  // namespace

bool adds_large_score(const Node& node, double limit) {
  const auto* op = node.op.as<ops::Attention>();
  return op != nullptr && op->hiding == ops::Hiding::Add && std::isfinite(op->hidden_score) &&
         op->hidden_score < -limit && op->extras(node.inputs).choice != nullptr;
}

bool can_narrow_masks(const ops::Attention& op) {
  if (op.has_sinks) return false;  // They would have to be shifted with each row.
  return op.hiding != ops::Hiding::Replace || op.hidden_score <= -kAbsorbing;
}

// A softmax does not change when a row is shifted. Once its largest entry is 0, what is out of
// range has no weight, and can be held where there is room for the scores. Minus infinity stays,
// since a query that sees no key gives something else.
NarrowMasks narrow_masks(Builder& b, ops::Attention op, const Values& operands, DType narrow) {
  auto [ranges, sinks, choice, bias] = op.extras(operands);
  const Value* shown = shown_keys(b, op, operands, choice);
  if (shown != nullptr && std::isfinite(op.hidden_score)) {
    // A key that is hidden so may still be the one with the most weight.
    const Value* hiding = b.select(shown, b.scalar(0, DType::Float32), op.hidden_score);
    bias = bias != nullptr ? b.add(hiding, bias) : hiding;
    shown = choice = nullptr;
    op = {.scale = op.scale,
          .softcap = op.softcap,
          .guard = op.guard,
          .has_ranges = op.has_ranges,
          .outside = op.outside};
  }
  shown = ops::restrict_mask(b, shown, ops::range_mask(b, ranges, operands[1]->shape()[2]));

  const Value* top = row_maxima(b, ops::restrict_mask(b, bias, shown));
  const Value* shifted = is_all(top, 0) ? bias : b.sub(bias, top);
  const double limit = largest_float(narrow) / 2;
  const Value* held = b.min(b.max(shifted, -limit), limit);
  Values masks = {b.cast(b.select(b.unary(ops::UnaryKind::IsInf, bias), bias, held), narrow)};
  if (choice != nullptr) masks.insert(masks.begin(), choice);
  const Value* factor = b.cast(b.less(b.unary(ops::UnaryKind::Abs, top), kAbsorbing), narrow);
  return {op, masks, is_all(factor, 1) ? nullptr : factor};
}

}  // namespace offramp::precision

#include "precision/masks.h"

#include <algorithm>
#include <cmath>

#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

// From here on float32 counts in steps of 8 or more, so that a sum loses a usual score.
constexpr double kAbsorbing = 0x1p26;

/// The largest entry among the keys in each query's window, or 0 if that is not finite.
const Value* row_maxima(Builder& b, const ops::Attention& op, const Values& operands) {
  const Value* rows = b.along_axis(b.iota(operands[0]->shape()[2]), 2, 4);
  const Value* positions = op.offset == 0 ? rows : b.add(rows, b.size(op.offset));
  const Value* window = op.window_mask(b, positions, operands[1]->shape()[2]);
  const Value* top =
      b.reduce(ops::ReduceKind::Max, ops::restrict_mask(b, operands[3], window), {3});
  return b.select(b.less(b.unary(ops::UnaryKind::Abs, top), INFINITY), top, 0);
}

bool is_all(const Value* x, float number) {
  return x->constant && std::ranges::all_of(elements<float>(x->constant->tensor),
                                            [&](float element) { return element == number; });
}

}  // namespace

// A softmax does not change when a row is shifted. Once its largest entry is 0, what is out of
// range has no weight, and can be held where there is room for the scores. Minus infinity stays,
// since a query that sees no key gives something else.
NarrowMask narrow_mask(Builder& b, const ops::Attention& op, const Values& operands, DType narrow) {
  const Value* mask = operands[3];
  const Value* top = row_maxima(b, op, operands);
  const Value* shifted = is_all(top, 0) ? mask : b.sub(mask, top);
  const double limit = largest_float(narrow) / 2;
  const Value* held = b.min(b.max(shifted, -limit), limit);
  const Value* factor = b.cast(b.less(b.unary(ops::UnaryKind::Abs, top), kAbsorbing), narrow);
  return {b.cast(b.select(b.unary(ops::UnaryKind::IsInf, mask), mask, held), narrow),
          is_all(factor, 1) ? nullptr : factor};
}

}  // namespace offramp::precision

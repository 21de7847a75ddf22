#include "ops/histogram.h"

#include <cmath>

#include "ops/builder.h"
#include "ops/control.h"
#include "ops/indexing.h"

namespace offramp::ops {
namespace {

/// All elements in a row, in a type that has room for the arithmetic.
const Value* wide_row(Builder& b, const Value* x) {
  const Value* row = b.reshape(x, {product(x->shape())});
  return is_float(x->dtype()) ? b.widen(row) : b.cast(row, DType::Int64);
}

const Value* count_in_bins(Builder& b, const Value* x, std::int64_t bins, const Value* low,
                           const Value* high) {
  const auto count = static_cast<double>(bins);
  const Value* is_inside = b.binary(BinaryKind::And, b.less_equal(low, x), b.less_equal(x, high));
  const Value* above = b.select(is_inside, b.sub(x, low), 0);
  const Value* bin = b.cast(b.div(b.mul(above, count), b.sub(high, low)), DType::Int64);
  return b.call(ScatterElements{0, ScatterKind::Add},
                {b.full({bins}, 0, DType::Int64), b.max(b.min(bin, count - 1), 0),
                 b.cast(is_inside, DType::Int64)});
}

}  // namespace

Values Histogram::decompose(Builder& b, const Values& in) const {
  const Value* x = wide_row(b, in[0]);
  return {count_in_bins(b, x, bins, b.scalar(low, x->dtype()), b.scalar(high, x->dtype()))};
}

const Value* histogram_of_range(Builder& b, const Value* x, std::int64_t bins) {
  x = wide_row(b, x);
  const Value* is_empty = b.equal(b.size(x->shape()[0]), 0);
  const Value* low = b.select(is_empty, 0, b.reduce(ReduceKind::Min, x, {0}));
  const Value* high = b.select(is_empty, 0, b.reduce(ReduceKind::Max, x, {0}));
  if (is_float(x->dtype())) {
    const Value* is_finite =
        b.binary(BinaryKind::And, b.less(-INFINITY, low), b.less(high, INFINITY));
    low = b.call(Expect{"the range of a histogram is not finite"}, {low, is_finite});
  }
  const Value* margin = b.cast(b.equal(low, high), x->dtype());
  return count_in_bins(b, x, bins, b.sub(low, margin), b.add(high, margin));
}

}  // namespace offramp::ops

#include "ops/selection.h"

#include <algorithm>

#include "ops/builder.h"
#include "ops/indexing.h"

namespace offramp::ops {

NewSize new_count(Builder& b, std::string_view hint, const Size& most) {
  const double bound = std::clamp<double>(b.symbols().bounds(most).max, 0, kMaxExtent);
  return {to_text(b.symbols().fresh(hint, {0, static_cast<std::int64_t>(bound)}))};
}

const Value* nonzero(Builder& b, const Value* x) {
  return b.call(NonZero{new_count(b, "nonzero", product(x->shape()))}, {b.cast(x, DType::Bool)});
}

const Value* compress(Builder& b, const Value* x, const Value* condition, std::int64_t axis) {
  require(condition->rank() == 1, "the condition must be a vector, but is {}", condition->type);
  return b.call(Gather{axis}, {x, b.squeeze(nonzero(b, condition), {1})});
}

Values unique(Builder& b, const Value* x, std::int64_t axis, bool sorted) {
  Axes order = axes_between(0, x->rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const Value* slices = b.transpose(x, order);
  const std::span<const Size> shape = slices->shape();
  const Value* rows = b.reshape(slices, {shape[0], product(shape.subspan(1))});
  Values results = b.apply(Unique{new_count(b, "unique", shape[0]), sorted}, {rows});
  results.insert(results.begin(), b.call(Gather{axis}, {x, results[0]}));
  return results;
}

}  // namespace offramp::ops

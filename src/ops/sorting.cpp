#include "ops/sorting.h"

#include <algorithm>
#include <bit>

#include "ops/builder.h"
#include "ops/indexing.h"

namespace offramp::ops {

std::int64_t highest_bit(Builder& b, const Size& size) {
  const double most = std::clamp<double>(b.symbols().bounds(size).max, 0, kMaxExtent);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most)));
}

// A binary search for all values at once, which finds the bits of each place from the highest.
const Value* search_sorted(Builder& b, const Value* sequence, const Value* x, bool after_equals) {
  const std::int64_t axis = sequence->rank() - 1;
  const Size& length = sequence->shape()[axis];
  const Value* place = b.full(x->shape(), 0, DType::Int64);
  for (std::int64_t step = highest_bit(b, length); step > 0; step /= 2) {
    const Value* next = b.min(b.add(place, static_cast<double>(step)), b.size(length));
    const Values operands = {sequence, b.sub(next, 1)};
    const Value* last =
        axis == 0 ? b.call(Gather{0}, operands) : b.call(GatherElements{axis}, operands);
    place = b.select(after_equals ? b.less(x, last) : b.less_equal(x, last), place, next);
  }
  return place;
}

}  // namespace offramp::ops

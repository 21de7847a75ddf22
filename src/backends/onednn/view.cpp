#include "backends/onednn/view.h"

#include <algorithm>

namespace offramp::onednn {

Axes order_of(Layout layout, std::int64_t rank) {
  Axes order = axes_between(0, rank);
  if (layout == Layout::ChannelsLast && rank > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

Dims dense_strides(const Dims& shape, const Axes& order) {
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= std::max<std::int64_t>(shape[order[place]], 1);
  }
  return strides;
}

Axes View::order() const {
  Axes axes = row_major(rank());
  if (repeats()) return axes;
  std::ranges::stable_sort(axes, std::greater(),
                           [&](auto axis) { return std::abs(strides[axis]); });
  return axes;
}

bool View::repeats() const {
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

bool View::is_dense(const Axes& order) const {
  const Dims dense = dense_strides(shape, order);
  return count() == 0 || std::ranges::all_of(order, [&](std::int64_t axis) {
           return shape[axis] == 1 || strides[axis] == dense[axis];
         });
}

View View::transposed(const Axes& order) const {
  return {buffer, offset, permuted(shape, order), permuted(strides, order), dtype};
}

View View::stretched(const Dims& to) const {
  View result = {buffer, offset, to, strides, dtype};
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) result.strides[axis] = 0;
  }
  return result;
}

// From the innermost axis outwards, each new extent is cut from a run of evenly spaced elements.
std::optional<View> View::reshaped(const Dims& to) const {
  View result = {buffer, offset, to, Dims(to.size()), dtype};
  if (count() == 0) return result;
  std::int64_t source = rank();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      if (shape[--source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

}  // namespace offramp::onednn

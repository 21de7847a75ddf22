#include "ir/type.h"

#include <algorithm>
#include <numeric>

#include "support/format.h"

namespace offramp {

std::string to_text(const Type& type) {
  return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", "));
}

Type type_of(const Tensor& tensor) { return {tensor.dtype(), to_shape(tensor.shape())}; }

Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

bool is_static(std::span<const Size> sizes) {
  return std::ranges::all_of(sizes, &Size::is_constant);
}

Dims evaluate(std::span<const Size> sizes, const Bindings& bindings) {
  Dims values;
  values.reserve(sizes.size());
  for (const Size& size : sizes) values.push_back(size.evaluate(bindings));
  return values;
}

Axes axes_between(std::int64_t first, std::int64_t last) {
  Axes axes(std::max<std::int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse_order(const Axes& order) {
  Axes inverse(order.size());
  for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace offramp

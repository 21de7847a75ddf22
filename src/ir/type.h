#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/size.h"
#include "support/arena.h"
#include "tensor/dtype.h"

namespace offramp {

using Shape = ArenaVector<Size>;

/// Positions in a shape, counted from 0 and never negative.
using Axes = std::vector<std::int64_t>;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  std::int64_t rank() const { return std::ssize(shape); }
  bool operator==(const Type&) const = default;
};

using Types = std::vector<Type>;

/// "float32[batch, 3]".
std::string to_text(const Type& type);

Type type_of(const Tensor& tensor);
Shape to_shape(const Dims& dims);
Size product(std::span<const Size> sizes);
bool is_static(std::span<const Size> sizes);

/// The sizes' values. Each symbol in them must be bound.
Dims evaluate(std::span<const Size> sizes, const Bindings& bindings = {});

/// The axes from `first` up to, but without, `last`.
Axes axes_between(std::int64_t first, std::int64_t last);

/// The items at the places that `order` lists.
template <class List>
List permuted(const List& items, const Axes& order) {
  List result;
  result.reserve(order.size());
  for (const std::int64_t axis : order) result.push_back(items[axis]);
  return result;
}

/// The order of axes that undoes `order`.
Axes inverse_order(const Axes& order);

}  // namespace offramp

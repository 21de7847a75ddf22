#pragma once

#include <optional>

#include "ir/graph.h"

namespace offramp::onednn {

/// Elements in a numbered buffer of a plan. To transpose, slice or broadcast a view moves nothing.
/// An order lists axes as they lie in memory, the outermost first.
struct View {
  std::size_t buffer = 0;
  std::int64_t offset = 0;
  Dims shape = {};
  Dims strides = {};
  DType dtype = DType::Float32;

  std::int64_t rank() const { return std::ssize(shape); }
  std::int64_t count() const { return element_count(shape); }
  bool operator==(const View&) const = default;

  /// The order that its strides suggest. It is row-major if it repeats elements.
  Axes order() const;

  bool repeats() const;
  bool is_dense(const Axes& order) const;
  bool is_dense() const { return is_dense(order()); }

  View transposed(const Axes& order) const;
  View stretched(const Dims& to) const;

  /// Nothing if no strides can give its elements that shape.
  std::optional<View> reshaped(const Dims& to) const;
};

Axes order_of(Layout layout, std::int64_t rank);
inline Axes row_major(std::int64_t rank) { return order_of(Layout::RowMajor, rank); }
inline Axes channels_last(std::int64_t rank) { return order_of(Layout::ChannelsLast, rank); }

Dims dense_strides(const Dims& shape, const Axes& order);

}  // namespace offramp::onednn

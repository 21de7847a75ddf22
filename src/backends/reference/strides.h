#pragma once

#include <array>
#include <functional>
#include <vector>

#include "ir/type.h"

// The loops that kernels share.

namespace offramp::reference {

/// Row-major strides, in elements. An extent of 1 gets stride 0, so that it stretches.
Dims strides_of(const Dims& shape);

/// A stretch of consecutive positions in a shape, and where it lies in each operand.
struct Run {
  static constexpr std::size_t kMaxOperands = 3;

  std::int64_t position = 0;
  std::int64_t count = 0;
  std::array<std::int64_t, kMaxOperands> offset = {};
  std::array<std::int64_t, kMaxOperands> step = {};

  std::int64_t at(std::size_t operand, std::int64_t index) const {
    return offset[operand] + index * step[operand];
  }
};

/// Covers `shape` with runs, on several threads. `strides` has an entry for each operand.
void for_each_run(const Dims& shape, const std::vector<Dims>& strides,
                  const std::function<void(const Run&)>& body);

/// The offset that `strides` give each position of `shape`, in row-major order.
Dims offsets_of(const Dims& shape, const Dims& strides);

/// A shape split in two: one group of elements for each position on the other axes.
struct Groups {
  Dims starts;   ///< The offset of each group.
  Dims members;  ///< The offset of each element within a group.

  /// `strides` are those of the tensor to be read, which stretches to `shape`.
  Groups(const Dims& shape, const Axes& axes, const Dims& strides);
  Groups(const Dims& shape, const Axes& axes) : Groups(shape, axes, strides_of(shape)) {}

  /// Calls `body` with the number of each group, on several threads.
  void for_each(const std::function<void(std::int64_t)>& body) const;
};

/// Calls `function<T>()` with an unsigned integer as wide as the tensor's elements.
template <class Function>
void with_element_width(const Tensor& tensor, const Function& function) {
  switch (bit_width(tensor.dtype())) {
    case 64: return function.template operator()<std::uint64_t>();
    case 32: return function.template operator()<std::uint32_t>();
    case 16: return function.template operator()<std::uint16_t>();
    default: return function.template operator()<std::uint8_t>();
  }
}

/// Fills `to` with the elements of `from` that `offset` and `strides` pick.
void copy_strided(const Tensor& from, std::int64_t offset, const Dims& strides, const Tensor& to);

}  // namespace offramp::reference

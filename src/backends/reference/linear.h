#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backends/reference/arithmetic.h"
#include "support/parallel.h"

namespace offramp::reference {

/// out [rows, columns] = left [rows, depth] times right [depth, columns], all row-major.
template <Number T>
void multiply_matrices(const T* left, const T* right, T* out, std::int64_t rows, std::int64_t depth,
                       std::int64_t columns) {
  parallel_for(rows, depth * columns, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      T* sums = out + row * columns;
      std::fill_n(sums, columns, 0);
      for (std::int64_t k = 0; k < depth; ++k) {
        const T factor = left[row * depth + k];
        const T* line = right + k * columns;
        for (std::int64_t j = 0, n = columns; j < n; ++j)
          sums[j] = plus(sums[j], times(factor, line[j]));
      }
    }
  });
}

/// The same by weights [columns, depth], where `left(row)` and `out(row)` say where a row lies.
/// It takes a few columns at a time, whose weights are first laid side by side.
template <Number T>
void multiply_by_transpose(const auto& left, const T* weights, const auto& out, std::int64_t rows,
                           std::int64_t depth, std::int64_t columns) {
  constexpr std::int64_t kPanel = 16;
  const auto multiply_panels = [&](std::int64_t begin, std::int64_t end) {
    std::vector<std::array<T, kPanel>> panel(depth);
    for (std::int64_t first = begin * kPanel; first < end * kPanel; first += kPanel) {
      const std::int64_t width = std::min(kPanel, columns - first);
      for (std::int64_t j = 0; j < width; ++j) {
        for (std::int64_t k = 0; k < depth; ++k) panel[k][j] = weights[(first + j) * depth + k];
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        const T* x = left(row);
        std::array<T, kPanel> sums = {};
        for (std::int64_t k = 0; k < depth; ++k) {
          for (std::int64_t j = 0; j < kPanel; ++j) sums[j] += x[k] * panel[k][j];
        }
        std::copy_n(sums.begin(), width, out(row) + first);
      }
    }
  };
  parallel_for((columns + kPanel - 1) / kPanel, rows * depth * kPanel, multiply_panels);
}

}  // namespace offramp::reference

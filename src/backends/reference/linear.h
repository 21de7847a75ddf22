#pragma once

#include <algorithm>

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

}  // namespace offramp::reference

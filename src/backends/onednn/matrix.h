#pragma once

#include <oneapi/dnnl/dnnl.h>

#include "support/error.h"

// For products whose sizes only the data tells, and which so have no primitive.

namespace offramp::onednn {

/// Rows of neighbours, `step` apart.
struct Matrix {
  float* data = nullptr;
  std::int64_t step = 0;
};

/// `result` [rows, columns] = `scale` * `left` [rows, depth] * `right`, which may be transposed.
inline void multiply(Matrix left, Matrix right, bool transposed, Matrix result, std::int64_t rows,
                     std::int64_t columns, std::int64_t depth, double scale) {
  const dnnl_status_t status =
      dnnl_sgemm('N', transposed ? 'T' : 'N', rows, columns, depth, static_cast<float>(scale),
                 left.data, left.step, right.data, right.step, 0, result.data, result.step);
  require(status == dnnl_success, "oneDNN failed to multiply, with status {}", int{status});
}

}  // namespace offramp::onednn

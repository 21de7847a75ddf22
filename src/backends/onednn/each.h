#pragma once

#include "backends/onednn/formula.h"
#include "backends/onednn/vectors.h"

namespace offramp::onednn {

/// The operation that applies a lambda of one, two or three floats.
template <class Function>
Operation each(Function /*function*/) {
  return [](const float* const* operands, float* result, std::int64_t count) {
    vectorized([&] {
      const float* x = operands[0];
      [[maybe_unused]] const float* y = operands[1];
      [[maybe_unused]] const float* z = operands[2];
      float* out = result;
      const std::int64_t end = count;
#pragma omp simd
      for (std::int64_t i = 0; i < end; ++i) {
        if constexpr (std::invocable<Function, float>) {
          out[i] = Function()(x[i]);
        } else if constexpr (std::invocable<Function, float, float>) {
          out[i] = Function()(x[i], y[i]);
        } else {
          out[i] = Function()(x[i], y[i], z[i]);
        }
      }
    });
  };
}

}  // namespace offramp::onednn

#include "precision/packing/feedback.h"

#include <algorithm>
#include <cmath>

#include "support/parallel.h"

// An error e in a row costs e H e', where H holds the moments. With H = L' D L, and L lower
// triangular with ones on its diagonal, that is a sum over the channels of D[i] (L[i] . e)^2. Each
// term is least if weight i is rounded with the terms of the earlier errors added.

namespace offramp::precision {
namespace {

/// Replaces what lies below the diagonal by L.
void factorize(std::span<float> matrix, std::int64_t order) {
  for (std::int64_t last = order - 1; last > 0; --last) {
    float* pivots = &matrix[last * order];
    for (std::int64_t row = last - 1; row >= 0; --row) {
      const float share = pivots[row] / pivots[last];
      float* target = &matrix[row * order];
#pragma omp simd
      for (std::int64_t column = 0; column <= row; ++column)
        target[column] -= share * pivots[column];
      pivots[row] = share;
    }
  }
}

}  // namespace

Feedback::Feedback(const Moments& moments, std::span<const float> factors)
    : window_(moments.window) {
  const std::vector<float> importance = moments.importance();
  if (window_ == 1 || importance.empty()) return;
  shares_ = moments.sums;

  // Correlations from few rows are mostly chance. Doubting them also keeps the pivots above 0.
  const auto width = static_cast<double>(window_);
  const auto trust = static_cast<float>(std::min(0.9, moments.rows / (moments.rows + width)));
  const auto factorize_window = [&](std::int64_t first) {
    const std::span matrix = std::span(shares_).subspan(first * window_, window_ * window_);
    std::vector<float> norms(window_);
    std::vector<float> sizes(window_);
    for (std::int64_t row = 0; row < window_; ++row) {
      norms[row] = std::sqrt(std::max(matrix[row * window_ + row], 1e-30F));
      sizes[row] =
          std::sqrt(importance[first + row]) * (factors.empty() ? 1 : factors[first + row]);
    }
    for (std::int64_t row = 0; row < window_; ++row) {
      for (std::int64_t column = 0; column <= row; ++column) {
        float& entry = matrix[row * window_ + column];
        const float correlation = row == column ? 1 : trust * entry / norms[row] / norms[column];
        entry = correlation * sizes[row] * sizes[column];
      }
    }
    factorize(matrix, window_);
  };
  parallel_for(std::ssize(importance) / window_, window_ * window_ * window_ / 6,
               [&](std::int64_t begin, std::int64_t end) {
                 for (; begin < end; ++begin) factorize_window(begin * window_);
               });
}

}  // namespace offramp::precision

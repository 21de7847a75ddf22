#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "tensor/elements.h"

// What dense and paged attention share.

namespace offramp::reference {

template <Number T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

template <Number T>
T dot(const T* left, const T* right, std::int64_t count) {
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t index = 0; index < count; ++index) sum += left[index] * right[index];
  return sum;
}

template <Number T>
void softmax(std::span<T> scores, ops::Guard guard) {
  if (scores.empty()) return;
  const bool is_blind = std::ranges::count(scores, kHidden<T>) == std::ssize(scores);
  const T largest = std::ranges::max(scores);
  double sum = 0;
  for (T& score : scores) sum += score = std::exp(score - largest);
  const bool clears =
      guard == ops::Guard::NanRows ? std::isnan(sum) : guard == ops::Guard::BlindRows && is_blind;
  for (T& score : scores) score = clears ? 0 : score / static_cast<T>(sum);
}

}  // namespace offramp::reference

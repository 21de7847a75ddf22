#include "import/torch/operators/series.h"

#include <cmath>
#include <numbers>
#include <ranges>

namespace offramp::torch {

Term fitted(const Term& x, double low, double high, const std::function<double(double)>& function) {
  constexpr int kNodes = 48;
  const double middle = (low + high) / 2;
  const double radius = (high - low) / 2;
  std::vector<double> terms(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    const double angle = std::numbers::pi * (node + 0.5) / kNodes;
    const double value = function(middle + radius * std::cos(angle));
    for (int k = 0; k < kNodes; ++k) terms[k] += value * std::cos(k * angle) * 2 / kNodes;
  }
  const double negligible = std::abs(terms[0]) * (x.dtype() == DType::Float64 ? 0x1p-51 : 0x1p-27);
  while (terms.size() > 3 && std::abs(terms.back()) < negligible) terms.pop_back();

  // Clenshaw's recurrence.
  const Term twice = (x - middle) * (2 / radius);
  Term older = terms.back();
  Term sum = twice * older + terms.end()[-2];
  for (std::size_t k = terms.size() - 3; k > 0; --k) {
    older = std::exchange(sum, twice * sum - older + terms[k]);
  }
  return (twice * sum + terms[0]) * 0.5 - older;
}

Term polynomial(const Term& x, std::span<const double> coefficients) {
  Term sum = coefficients.back();
  for (const double next : coefficients | std::views::reverse | std::views::drop(1)) {
    sum = sum * x + next;
  }
  return sum;
}

}  // namespace offramp::torch

#include "precision/packing/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/elements.h"

namespace offramp::precision {

std::int64_t Moments::window_for(std::int64_t depth) {
  constexpr std::int64_t kWidest = 768;
  std::int64_t window = std::min(depth, kWidest);
  while (depth % window != 0) --window;
  return window;
}

Values Moments::probes(Builder& b, const Value* x) const {
  const Size count = product(std::span(x->shape()).first(x->rank() - 1));
  x = b.reshape(b.widen(x), {count, x->shape().back().constant() / window, window});
  if (window == 1) return {b.reduce(ops::ReduceKind::Sum, b.mul(x, x), {0}), b.size(count)};
  return {b.matmul(b.transpose(x, {1, 2, 0}), b.transpose(x, {1, 0, 2})), b.size(count)};
}

void Moments::add(const Tensor& its_sums, const Tensor& its_rows) {
  const std::span more(its_sums.data<float>(), its_sums.element_count());
  if (!std::ranges::all_of(more, [](float sum) { return std::isfinite(sum); })) return;
  sums.resize(more.size());
  std::ranges::transform(sums, more, sums.begin(), std::plus());
  rows += elements<double>(its_rows).at(0);
}

std::vector<float> Moments::importance() const {
  std::vector<float> squares(sums.size() / window);
  for (std::size_t channel = 0; channel < squares.size(); ++channel) {
    squares[channel] = sums[channel * window + channel % window];
  }
  const double total = std::accumulate(squares.begin(), squares.end(), 0.0);
  if (total == 0 || !std::isfinite(total)) return {};
  const double mean = total / static_cast<double>(squares.size());

  // After a ReLU, most channels may have been 0 throughout.
  std::vector<float> live = squares;
  std::erase(live, 0);
  const auto median = live.begin() + std::ssize(live) / 2;
  std::ranges::nth_element(live, median);
  constexpr double kLeastShare = 0.1;
  constexpr double kRowsOfDoubt = 32;
  const double floor = std::max(*median * (kLeastShare + kRowsOfDoubt / rows), mean * 1e-6);
  for (float& square : squares) square = static_cast<float>((square + floor) / mean);
  return squares;
}

}  // namespace offramp::precision

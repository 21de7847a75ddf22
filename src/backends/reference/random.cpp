#include "ops/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/reference/kernels.h"
#include "support/parallel.h"

namespace offramp::reference {
namespace {

using ops::Distribution;

std::uint64_t hashed(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

std::uint64_t random_bits(std::uint64_t key, std::uint64_t place) {
  return hashed(hashed(key) + (place + 1) * 0x9e3779b97f4a7c15);
}

/// The highest bits as a fraction, of as many as T holds.
template <class T>
T fraction(std::uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(bits >> (64 - kDigits)) / static_cast<T>(std::uint64_t{1} << kDigits);
}

template <class T>
T exponential(std::uint64_t bits) {
  return -std::log(fraction<T>(bits | std::uint64_t{1} << (64 - std::numeric_limits<T>::digits)));
}

template <class T>
T drawn(Distribution distribution, std::uint64_t bits) {
  if (distribution == Distribution::Uniform) return fraction<T>(bits);
  if (distribution == Distribution::Exponential) return exponential<T>(bits);
  const T angle = 2 * std::numbers::pi_v<T> * fraction<T>(hashed(bits));
  return std::sqrt(2 * exponential<T>(bits)) * std::cos(angle);
}

template <class T>
void fill(const ops::Random& op, Call& call) {
  constexpr std::int64_t kCost = 40;
  const std::int64_t key = *call.read<std::int64_t>(0);
  T* out = call.write<T>();
  parallel_for(element_count(call.output_shape()), kCost, [&](std::int64_t at, std::int64_t end) {
    for (; at < end; ++at) {
      if constexpr (std::is_integral_v<T>) {
        out[at] = static_cast<T>(random_bits(key, at));
      } else {
        out[at] = drawn<T>(op.distribution, random_bits(key, at));
      }
    }
  });
}

void run_random(const ops::Random& op, Call& call) {
  if (op.dtype == DType::Int64) return fill<std::int64_t>(op, call);
  op.dtype == DType::Float32 ? fill<float>(op, call) : fill<double>(op, call);
}

/// One row of a `DrawToken`.
class Vote {
 public:
  explicit Vote(std::span<const float> logits) : logits_(logits) {
    const auto is_less = [](float x, float y) { return !std::isnan(x) && !(y <= x); };
    best_ = static_cast<int>(std::ranges::max_element(logits, is_less) - logits.begin());
  }

  int draw(float temperature, int top_k, float top_p, std::uint64_t key) const {
    if (!(temperature > 0) || !std::isfinite(logits_[best_])) return best_;
    const float least = least_allowed(temperature, top_k, top_p);
    std::pair winner = {-std::numeric_limits<float>::infinity(), best_};
    for (int token = 0; token < std::ssize(logits_); ++token) {
      if (logits_[token] < least) continue;
      const float score = below_best(logits_[token]) / temperature -
                          std::log(exponential<float>(random_bits(key, token)));
      if (score > winner.first) winner = {score, token};
    }
    return winner.second;
  }

  float log_probability(int token) const {
    return below_best(logits_[token]) - static_cast<float>(std::log(mass(logits_, 1)));
  }

 private:
  float below_best(float logit) const { return logit - logits_[best_]; }

  double mass(std::span<const float> logits, float temperature) const {
    return std::accumulate(logits.begin(), logits.end(), 0.0, [&](double sum, float logit) {
      return sum + std::exp(below_best(logit) / temperature);
    });
  }

  float least_allowed(float temperature, int top_k, float top_p) const {
    float least = -std::numeric_limits<float>::infinity();
    const bool counts = top_k > 0 && top_k < std::ssize(logits_);
    if (!counts && !(top_p < 1)) return least;
    std::vector<float> kept(logits_.begin(), logits_.end());
    if (counts) {
      std::ranges::nth_element(kept, kept.begin() + top_k - 1, std::greater());
      least = kept[top_k - 1];
      std::erase_if(kept, [&](float logit) { return logit < least; });
    }
    if (!(top_p < 1)) return least;
    double missing = top_p * mass(kept, temperature);
    std::ranges::make_heap(kept);
    for (auto end = kept.end(); end != kept.begin(); std::pop_heap(kept.begin(), end--)) {
      missing -= mass({kept.data(), 1}, temperature);
      if (missing <= 0) return kept[0];
    }
    return least;
  }

  std::span<const float> logits_;
  int best_ = 0;
};

void run_draw(const ops::DrawToken& /*op*/, Call& call) {
  constexpr std::int64_t kCost = 20;
  const std::int64_t vocabulary = call.shape()[1];
  const auto* logits = call.read<float>(0);
  const auto* temperatures = call.read<float>(1);
  const auto* top_k = call.input(2).data<std::int32_t>();
  const auto* top_p = call.read<float>(3);
  const auto* keys = call.read<std::int64_t>(4);
  auto* tokens = call.output(0).data<std::int32_t>();
  auto* log_probabilities = call.write<float>(1);
  parallel_for(call.shape()[0], kCost * vocabulary, [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      const Vote vote(std::span(logits + row * vocabulary, vocabulary));
      const std::uint64_t key = random_bits(keys[2 * row], keys[2 * row + 1]);
      tokens[row] = vote.draw(temperatures[row], top_k[row], top_p[row], key);
      log_probabilities[row] = vote.log_probability(tokens[row]);
    }
  });
}

}  // namespace

void add_random(Kernels& kernels) {
  kernels.add<ops::Random>(run_random);
  kernels.add<ops::DrawToken>(run_draw);
}

}  // namespace offramp::reference

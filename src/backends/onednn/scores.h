#pragma once

#include "backends/onednn/vectors.h"
#include "ops/attention.h"

// What dense and paged attention both do to the scores of one query.

namespace offramp::onednn {

struct Keys {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t count() const { return end - begin; }

  Keys inside(const Keys& other) const {
    const std::int64_t first = std::clamp(other.begin, begin, std::max(begin, end));
    return {first, std::clamp(other.end, first, std::max(first, end))};
  }

  /// The least range that holds the keys of both.
  Keys with(const Keys& other) const {
    if (other.count() <= 0) return *this;
    return count() <= 0 ? other : Keys{std::min(begin, other.begin), std::max(end, other.end)};
  }
};

inline void cap_scores(float* scores, std::int64_t count, double softcap) {
  const auto cap = static_cast<float>(softcap);
  if (cap <= 0) return;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) scores[i] = hyperbolic_tangent(scores[i] / cap) * cap;
}

/// Of the scores for `keys`, leaves only those for `live` any weight.
inline void keep_scores(float* scores, const Keys& keys, const Keys& live) {
  const Keys kept = keys.inside(live);
  std::fill(scores, scores + (kept.begin - keys.begin), -kInfinity);
  std::fill(scores + (kept.end - keys.begin), scores + keys.count(), -kInfinity);
}

/// Rows of scores are whole vectors, with room for a sink.
inline std::int64_t padded_scores(std::int64_t keys, bool has_sink) {
  return (keys + (has_sink ? 1 : 0) + 15) / 16 * 16;
}

/// Turns `count` scores into weights, in a row with that padding. `sink` may be null.
inline void weigh_scores(float* scores, std::int64_t count, const float* sink, ops::Guard guard) {
  const std::int64_t width = padded_scores(count, sink != nullptr);
  std::fill(scores + count, scores + width, -kInfinity);
  if (sink != nullptr) scores[count] = *sink;
  const auto is_hidden = [](float score) { return score == -kInfinity; };
  const bool is_blind =
      guard == ops::Guard::BlindRows && std::all_of(scores, scores + width, is_hidden);
  softmax(scores, scores, width);
  if (is_blind || (guard == ops::Guard::NanRows && std::isnan(scores[0]))) {
    std::fill_n(scores, width, 0);
  }
}

}  // namespace offramp::onednn

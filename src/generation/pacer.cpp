#include "generation/pacer.h"

#include <algorithm>
#include <cmath>

namespace offramp::generation {
namespace {

/// The time for prompts in a step, as a multiple of a plain step's.
constexpr double kShareOfPrompts = 1.25;

/// How far one step moves an estimate, and how far if it took too long.
constexpr double kWeight = 0.25;
constexpr double kHaste = 0.75;

bool are_near(std::int64_t one, std::int64_t other) {
  return std::abs(one - other) <= 1 + other / 4;
}

}  // namespace

Pacer::Pacer(Device device)
    : granule_(device == Device::Gpu ? 64 : 4),
      unpaced_(device == Device::Gpu ? kMaxTokens : 512),
      allowance_(device == Device::Gpu ? 256 : 32) {}

std::int64_t Pacer::budget(std::int64_t decoding, bool is_streaming) const {
  if (!is_streaming) return std::min(decoding + unpaced_, kMaxTokens);
  const std::int64_t wanted = decoding + static_cast<std::int64_t>(allowance_);
  return std::min(wanted / granule_ * granule_, kMaxTokens);
}

void Pacer::note(std::int64_t decoding, std::int64_t prompt_tokens, double seconds) {
  const bool is_comparable = plain_seconds_ > 0 && are_near(decoding, plain_sequences_);
  if (prompt_tokens == 0) {
    // A step that stalled, as for a new shape, must not count for much.
    plain_seconds_ =
        is_comparable ? std::lerp(plain_seconds_, std::min(seconds, 1.5 * plain_seconds_), kWeight)
                      : seconds;
    plain_sequences_ = decoding;
    return;
  }
  const auto read = static_cast<double>(prompt_tokens);
  if (decoding == 0 || !is_comparable || read < allowance_ / 2) return;
  const double taken = std::max(seconds / plain_seconds_ - 1, kShareOfPrompts / 2);
  const double fitting = read * kShareOfPrompts / taken;
  allowance_ = std::clamp(std::lerp(allowance_, fitting, fitting < allowance_ ? kHaste : kWeight),
                          2.0 * static_cast<double>(granule_), static_cast<double>(unpaced_));
}

}  // namespace offramp::generation

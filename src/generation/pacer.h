#pragma once

#include <cstdint>

#include "offramp/tensor.h"

namespace offramp::generation {

/// Decides how much of the prompts a step reads. While tokens are being streamed, that is as much
/// as makes it a little over twice as long as a step without, going by how long steps have taken.
class Pacer {
 public:
  /// The most tokens of any step.
  static constexpr std::int64_t kMaxTokens = 2048;

  /// What steps that also read a prompt are tuned for.
  static constexpr std::int64_t kUsualTokens = 384;

  explicit Pacer(Device device);

  /// How many tokens a step may have in all, if `decoding` sequences have one each.
  std::int64_t budget(std::int64_t decoding, bool is_streaming) const;

  void note(std::int64_t decoding, std::int64_t prompt_tokens, double seconds);

 private:
  std::int64_t granule_;  // Of a step's tokens. It fills tiles, and makes shapes recur.
  std::int64_t unpaced_;  // The prompt tokens of a step for which nobody waits.
  double allowance_;      // And those of any other.

  std::int64_t plain_sequences_ = 0;  // Of the latest steps without prompts.
  double plain_seconds_ = 0;
};

}  // namespace offramp::generation

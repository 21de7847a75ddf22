#pragma once

#include <optional>

#include "generation/feed.h"
#include "generation/model.h"
#include "offramp/generator.h"

namespace offramp::generation {

/// A prompt and its settings, checked, and completed from the model's.
struct Request {
  /// Stands in `prompt` for a token that the model detects.
  static constexpr std::int32_t kDetected = -1;

  /// Fails, saying why, if the model cannot serve it.
  Request(const Model& model, const Prompt& given, const GenerationSettings& settings,
          std::optional<GenerationConfig> own_config = std::nullopt);

  GenerationConfig config;  ///< Its own, or else the model's.

  /// For the inputs that are lent weights. They may hold other values at the next request.
  std::shared_ptr<const NamedTensors> weights;

  std::optional<Tensor> source;  ///< For the encoder.
  std::int64_t cross_length = 0;

  Ids prompt;  ///< Of the decoder.
  std::int64_t min_length = 0;
  std::int64_t max_length = 0;
  TokenIds stop_tokens;
  std::int64_t ngram_size = 0;
  Feed::Draw draw;

  /// What follows an encoder depends on its input, and lent weights may change.
  bool shares_pages() const { return !source && !weights; }

  /// Whether one step can serve both.
  bool has_weights_of(const Request& other) const;

  /// The last token is never read.
  std::int64_t own_pages() const { return pages_for(max_length - 1); }
  std::int64_t all_pages() const { return own_pages() + pages_for(cross_length); }
};

/// Fails on a setting that no prompt could make right.
void validate(const GenerationSettings& settings, const Model& model);

}  // namespace offramp::generation

#pragma once

#include "compiler/model_source.h"
#include "generation/decoder/decoder.h"

namespace offramp::generation {

/// What the exporter knows besides the graph.
struct DecoderSettings {
  std::int64_t max_length = 0;  ///< The graph may allow less.
  bool fp8_cache = false;
  GenerationConfig config = {};
  OFFRAMP_FIELDS(max_length, fp8_cache, config);
};

/// Takes a model that was exported as `one_token.h` says. Fails, with the node and the reason, if
/// its tokens meet anywhere but in attention.
Decoder import_decoder(const ModelSource& source, const Options& options,
                       const DecoderSettings& settings);

}  // namespace offramp::generation

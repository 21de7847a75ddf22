#pragma once

#include "generation/decoder/decoder.h"

namespace offramp::generation {

/// What caches hold, if not what the model computes attention in.
struct CacheTypes {
  DType for_float32 = DType::Float32;  ///< Attention is computed in it too.
  bool is_fp8 = false;
};

/// Makes the graphs of a decoder from its optimized graph for one token.
Decoder page(Graph one_token, std::int64_t max_length, const CacheTypes& types);

}  // namespace offramp::generation

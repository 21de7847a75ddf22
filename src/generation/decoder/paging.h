#pragma once

#include "generation/decoder/caches.h"

namespace offramp::generation {

/// Makes the graphs of a decoder from its optimized graph for one token.
Decoder page(Graph one_token, std::int64_t max_length, const CacheTypes& types);

}  // namespace offramp::generation

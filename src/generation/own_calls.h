#pragma once

#include "compiler/backends.h"
#include "generation/decoder/decoder.h"

// What the compiler is told of the calls that a generator will make.

namespace offramp::generation {

/// The back ends for a generator whose user has named none. TensorRT has no paged cache.
std::vector<std::string> default_backends(bool with_gpu);

/// Narrows the ranges of the decoder's sizes to those that calls can have.
void narrow_to_calls(Decoder& decoder, std::int64_t max_batch);

/// A step is tuned for one sequence, for a batch, and for a batch that also reads a prompt.
OwnCalls calls_of_step(const Graph& step);
OwnCalls calls_of_encoder(const Graph& encoder);

}  // namespace offramp::generation

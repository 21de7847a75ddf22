#pragma once

#include "backends/cuda/codegen/emitter.h"

// What "attention_scores.cuh" needs to know of a group whose anchor is a `FusedAttention`, whatever
// main loop runs it.

namespace offramp::cuda {

/// The definitions that must come before that file.
std::string score_definitions(const Node& anchor);

/// A main loop's arguments: the `Problem`, and the functions `masks` and `finish`.
Exprs attention_arguments(Emitter& out);

}  // namespace offramp::cuda

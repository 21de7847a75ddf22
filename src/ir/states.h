#pragma once

#include "ir/graph.h"
#include "tensor/repeats.h"

namespace offramp {

/// What a state of `graph` starts as, at its full size.
inline Tensor initial_value(const Graph& graph, const State& state) {
  return with_repeats(state.initial, evaluate(graph.inputs()[state.input]->shape()));
}

}  // namespace offramp

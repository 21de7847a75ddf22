#pragma once

#include <functional>

#include "ir/graph.h"

namespace offramp::precision {

/// Gives the outputs that a caller sees, on the host. Every call starts from the initial state.
using Runnable = std::function<NamedTensors(const NamedTensors&)>;

/// Makes a graph runnable, wherever that is quickest.
using Evaluator = std::function<Runnable(const Graph&)>;

/// A sample, and what the model makes of it in its own types.
struct Example {
  NamedTensors inputs;
  NamedTensors outputs;
};

}  // namespace offramp::precision

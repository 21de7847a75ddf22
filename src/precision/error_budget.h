#pragma once

#include <vector>

#include "backends/backend.h"
#include "precision/policy.h"

namespace offramp::precision {

/// A sample, and what the model makes of it in its own types.
struct Example {
  NamedTensors inputs;
  NamedTensors outputs;
};

/// Pins more nodes, until the relative error of every output is at most `max_error` on `backends`.
void pin_sensitive_nodes(const Graph& graph, DType dtype, const std::vector<Example>& examples,
                         double max_error, const Backends& backends, Evidence& evidence);

}  // namespace offramp::precision

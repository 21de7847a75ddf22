#pragma once

#include "backends/backend.h"
#include "offramp/options.h"

namespace offramp {

/// Decomposes each composite unless a back end takes it whole before any takes all its parts.
Graph lower_for(const Graph& graph, const Backends& backends, const Options& options);

}  // namespace offramp

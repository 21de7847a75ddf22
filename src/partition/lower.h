#pragma once

#include "backends/backend.h"
#include "offramp/options.h"

namespace offramp {

/// Declines for the reason of the first part that the back end does not take.
Support supports_parts(const Backend& backend, const Node& composite, const Symbols& symbols);

/// Decomposes each composite unless a back end takes it whole before any takes all its parts.
Graph lower_for(const Graph& graph, const Backends& backends, const Options& options);

}  // namespace offramp

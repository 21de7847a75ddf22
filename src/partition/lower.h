#pragma once

#include "backends/backend.h"
#include "offramp/options.h"
#include "partition/yielding.h"
#include "passes/passes.h"

namespace offramp {

/// Declines for the reason of the first part that the back end does not take.
Support supports_parts(const Backend& backend, const Node& composite, const Symbols& symbols,
                       const Yielding& yielding = {});

/// Picks each composite unless a back end takes it whole before any takes all its parts. The
/// arguments must outlive the result.
passes::Choice wanted_in_parts(const Backends& backends, const Options& options,
                               const Yielding& yielding);

/// Decomposes those.
Graph lower_for(const Graph& graph, const Backends& backends, const Options& options);

}  // namespace offramp

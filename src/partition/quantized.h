#pragma once

#include "offramp/report.h"
#include "partition/placement.h"

namespace offramp {

/// The layers of `whole` with quantized weights, and what became of those when it was lowered and
/// placed.
std::vector<Report::Node> list_quantized(const Graph& whole, const Placement& placement);

/// If the first back end would expand weights to floats that the second, on the GPU, keeps packed,
/// the first leaves to it all that it can take.
Yielding favouring_packed(const Graph& graph, const Backends& backends);

/// For when nothing is timed. If the second back end excels at a quantized layer of the graph and
/// the first does not, the first leaves to it all that it can take.
Yielding favouring_quantized(const Graph& graph, const Backends& backends);

}  // namespace offramp

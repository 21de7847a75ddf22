#pragma once

#include <vector>

#include "ir/graph.h"

namespace offramp {

/// Inputs to try a graph on: `example` if it takes that, and then seeded ones where that is safe.
/// An example is often made only for its shapes, and so may show little.
std::vector<NamedTensors> probes_for(const Graph& graph, const NamedTensors& example);

}  // namespace offramp

#pragma once

#include <span>

#include "offramp/report.h"
#include "partition/placement.h"

namespace offramp {

/// Adds the values, what each node and region reads and writes, and the FLOPs at the typical sizes.
/// The report must already list the nodes of `graph` and these regions, in the same order.
void add_dataflow(Report& report, const Graph& graph, std::span<const Region> regions);

}  // namespace offramp

#pragma once

#include "offramp/report.h"
#include "partition/placement.h"

namespace offramp {

/// Takes the verdict out of a report, and the nodes that find it, unless they alone take the work
/// from the GPU to the host. The report's nodes must still be those of the placement's graph.
void hide_checks(Report& report, const Placement& placement);

/// That may leave regions with no nodes, which a user has no need to see.
Report without_empty_regions(Report report);

}  // namespace offramp

#pragma once

#include "offramp/report.h"
#include "partition/placement.h"

namespace offramp {

/// Takes the verdict out of a report, and the nodes that find it, unless they are a whole region.
/// The report's nodes must still be those of the placement's graph.
void hide_checks(Report& report, const Placement& placement);

}  // namespace offramp

#pragma once

#include "offramp/report.h"
#include "partition/placement.h"

namespace offramp {

/// Fills in the back ends, the nodes and the regions.
Report make_report(const Placement& placement, const std::vector<Region>& regions);

/// Fails, naming every node and its reason, unless all are on the first back end.
void expect_all_on_first(const Report& report);

}  // namespace offramp

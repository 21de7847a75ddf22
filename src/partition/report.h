#pragma once

#include "offramp/report.h"
#include "partition/placement.h"
#include "support/json.h"

namespace offramp {

/// Fills in the back ends, the nodes and the regions.
Report make_report(const Placement& placement, const std::vector<Region>& regions);

/// Fails, naming every node and its reason, unless all are on the first back end.
void expect_all_on_first(const Report& report);

/// Such as "tensorrt 0.43 ms, cuda 0.26 ms".
std::string describe_times(const Report::Contest& contest);

Json contests_to_json(const std::vector<Report::Contest>& contests);
std::vector<Report::Contest> contests_from_json(const Json& json);

}  // namespace offramp

#pragma once

#include "offramp/report.h"
#include "partition/placement.h"
#include "support/json.h"

namespace offramp {

/// A node as a report lists it, with no back end and no reason yet.
Report::Node report_entry(const Node& node);

/// Such as `matmul "/fc/MatMul" at model.py:12`.
std::string describe(const Report::Node& node);

/// Fills in the back ends, the nodes, the regions and the values between them.
Report make_report(const Placement& placement, const std::vector<Region>& regions);

/// Fails, naming every node and its reason, unless all are on the first back end.
void expect_all_on_first(const Report& report);

/// Such as "tensorrt 0.43 ms, cuda 0.26 ms".
std::string describe_times(const Report::Contest& contest);

Json report_to_json(const Report& report);

/// Without their edges and FLOPs.
Json nodes_to_json(const std::vector<Report::Node>& nodes);
std::vector<Report::Node> nodes_from_json(const Json& json);

Json contests_to_json(const std::vector<Report::Contest>& contests);
std::vector<Report::Contest> contests_from_json(const Json& json);

}  // namespace offramp

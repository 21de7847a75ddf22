#pragma once

#include <string>

#include "offramp/report.h"
#include "support/json.h"

namespace offramp {

/// `Report::to_html`, with the times of `layers`, which are listed as `bench --json` has them.
std::string report_page(const Report& report, const std::string& title, Json layers);

}  // namespace offramp

#pragma once

#include <optional>
#include <string_view>

#include "backends/backend.h"
#include "offramp/options.h"
#include "offramp/report.h"

namespace offramp::precision {

/// The type that a precision computes float32 in. Throws OptionError if there is no such precision.
DType dtype_of_precision(std::string_view name);

struct Lowered {
  Graph graph;
  std::vector<Report::Node> kept_in_fp32 = {};
};

/// Brings an optimized graph to the precision of `options`. Samples are run on `host`.
Lowered lower(Graph graph, const Options& options, const Backends& host);

}  // namespace offramp::precision

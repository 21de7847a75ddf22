#pragma once

#include "offramp/options.h"
#include "offramp/report.h"
#include "precision/evaluation.h"

namespace offramp::precision {

struct Lowered {
  Graph graph;
  std::vector<Report::Node> kept_in_fp32 = {};
  std::vector<Report::Node> kept_in_float = {};
};

/// Brings an optimized graph to the precision of `options`.
Lowered lower(Graph graph, const Options& options, const Workbench& workbench);

}  // namespace offramp::precision

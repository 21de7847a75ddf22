#pragma once

#include "offramp/options.h"
#include "offramp/report.h"
#include "precision/calibration.h"
#include "precision/evaluation.h"

namespace offramp::precision {

struct Lowered {
  Graph graph;
  std::vector<Report::Node> kept_in_fp32 = {};
  std::vector<Report::Node> kept_in_float = {};

  /// All that was measured and decided, from which the same can be done with no samples.
  Calibration calibration = {};
};

/// Brings an optimized graph to the precision of `options`, as far as its error on the samples, or
/// else on probes, allows. What `earlier` keeps in float32 stays there.
Lowered lower(Graph graph, const Options& options, const Workbench& workbench,
              Calibration earlier = {});

}  // namespace offramp::precision

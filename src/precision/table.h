#pragma once

#include "offramp/options.h"
#include "precision/calibration.h"
#include "precision/evaluation.h"

// How far a calibration that comes from a file can be trusted.

namespace offramp::precision {

/// The option `calibration`. Fails if it is of other weights and nothing would show what that
/// costs.
Calibration read_table(const Graph& graph, const Options& options);

/// Says that the graph was seen to be within `max_error` as it is lowered now.
Check check_for(const Graph& graph, const Options& options, const Workbench& workbench,
                double max_error);

/// Whether a table's check holds for what `now` describes.
bool covers(const Check& made, const Check& now);

/// Scales the inputs whose size the table knows to that size.
void scale_to_table(NamedTensors& inputs, const Graph& graph, const Calibration& table);

}  // namespace offramp::precision

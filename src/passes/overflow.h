#pragma once

#include "ir/graph.h"

namespace offramp::passes {

/// Where to look for an overflow of the 16-bit floats in a graph.
struct OverflowWatch {
  /// Finite in float32, unless the data is degenerate, as for 0 / 0. They are the float outputs,
  /// what other outputs are found from, and what comes before a model's own infinities.
  Values results;

  /// The float inputs that carry data, unlike weights and masks. One that is not finite may
  /// explain such a result.
  Values data;
};

OverflowWatch watch_for_overflow(const Graph& graph);

}  // namespace offramp::passes

#pragma once

#include "backends/backend.h"
#include "offramp/options.h"

namespace offramp {

/// Declines a node that the `fallback_...` options keep off the first back end.
Support check_not_forced(const Node& node, const Options& options);

/// Warns of each entry in those options that matches no node of either graph.
void warn_of_unmatched_fallbacks(const Graph& whole, const Graph& lowered, const Options& options);

/// The same, for the `fp32_...` options, which keep a node out of a lower precision, and the
/// `float_...` options, which keep it from being quantized.
Support check_not_pinned(const Node& node, const Options& options);
Support check_not_floating(const Node& node, const Options& options);
void warn_of_unmatched_pins(const Graph& graph, const Options& options);

}  // namespace offramp

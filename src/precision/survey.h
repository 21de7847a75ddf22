#pragma once

#include "offramp/options.h"
#include "precision/calibration.h"
#include "precision/evaluation.h"
#include "precision/examples.h"
#include "precision/policy.h"

namespace offramp::precision {

/// Runs the samples of `options` once, and measures what its precision needs to know. Only totals
/// are kept, and the batches with their results if there are `examples` to take them.
Calibration survey(const Graph& graph, const Options& options, const Evaluator& evaluator,
                   Examples* examples);

/// The same for inputs that may be made up, so it looks only for overflows. It passes over those
/// that the model fails on.
Calibration probe(const Graph& graph, const Options& options, const Evaluator& evaluator,
                  std::span<const NamedTensors> probes, Examples* examples);

/// What a table calls each node, such as "add /layer1/Add".
std::unordered_map<const Node*, std::string> keys_of(const Graph& graph);

/// Adds the overflows and the nodes to keep in float32. Returns the keys that are not of this
/// graph.
std::set<std::string> add_findings(const Graph& graph, const Calibration& calibration,
                                   Evidence& evidence);

}  // namespace offramp::precision

#pragma once

#include "compiler/pipeline.h"
#include "precision/evaluation.h"

// Runs graphs that are compiled only to be measured. Such trials are many and short, so they go to
// the back ends that compile soonest, with no timing.

namespace offramp {

/// On the GPU, if there is one and `given` allow it.
std::shared_ptr<const Plan> plan_for_trial(const Graph& graph, const Options& given,
                                           const functions::Functions& functions = {});

/// The same, for these sizes alone and with no checks. `before_activating` is as in `Guidance`.
std::shared_ptr<const Plan> plan_for_one_call(const Graph& graph, const Bindings& sizes,
                                              const Options& given,
                                              std::function<void()> before_activating);

precision::Evaluator evaluator_for(const Options& given, const functions::Functions& functions);

}  // namespace offramp

#pragma once

#include "precision/policy.h"

namespace offramp::precision {

/// Whether the weights of products and the tables of look-ups are converted at once. Those that
/// will be packed are better left behind a cast, which takes no memory.
enum class Weights { Folded, Unfolded };

/// Carries out a policy that was chosen for `graph`. A value is cast at most once in each
/// direction, constants are converted, and inputs, outputs and states keep their types.
Graph narrow(const Graph& graph, const Policy& policy, Weights weights = Weights::Folded);

/// Computes and returns in float32 what `graph` has in 16 bits. Inputs keep their types.
Graph widen(const Graph& graph);

}  // namespace offramp::precision

#pragma once

#include "ir/graph.h"

namespace offramp {

/// Replaces each `FreshKey` by one that follows from the call's key, and in a loop from the
/// iteration. The call's key is the input "offramp_random_key" if the model has one. Otherwise it
/// is a new state, which each call moves on, and which starts as 0 unless every node has a seed.
Graph thread_random_keys(Graph graph);

}  // namespace offramp

#pragma once

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::precision {

/// Shows `visit` each batch in turn, holding one at a time. Fails if there is none, or on one that
/// is empty, not finite or not what `graph` takes. Every error names the file or the batch.
void for_each_sample(const Samples& samples, const Graph& graph, const Samples::Visitor& visit);

}  // namespace offramp::precision

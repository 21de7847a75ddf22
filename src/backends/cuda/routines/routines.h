#pragma once

#include "backends/backend.h"
#include "backends/cuda/schedule/step.h"

// Operators that no formula of an element's position describes, such as sorting and scattering.
// Each has kernels written by hand, and is a step of its own.

namespace offramp::cuda {

bool has_routine(const Op& op);

/// `backend` is asked about the nodes of nested graphs, and compiles them.
Support routine_supports(const Node& node, const Backend& backend);
std::vector<Way> routine_ways(const Node& node, const Target& target, const Backend& backend);

}  // namespace offramp::cuda

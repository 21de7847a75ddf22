#pragma once

#include "backends/cuda/schedule/step.h"

namespace offramp::cuda {

/// Spells out the composites that have no kernel on the target.
Graph expand(const Graph& region, const Target& target);

/// Restates an expanded graph so that every value is row-major, with images channels-last and the
/// operators of `operators.h`. Each output is a node's result, in memory that no other shares.
Graph lower(const Graph& expanded);

}  // namespace offramp::cuda

#pragma once

#include <unordered_map>

#include "backends/cuda/arch.h"
#include "ir/graph.h"

namespace offramp::cuda {

struct Lowered {
  Graph graph;

  /// The region's constant that each of these is a copy of.
  std::unordered_map<const Value*, const Value*> originals = {};
};

/// Spells out the composites that have no kernel on the target.
Lowered expand(const Graph& region, const Target& target);

/// Restates an expanded graph so that every value is row-major, with images channels-last and the
/// operators of `operators.h`. Each output is a node's result, in memory that no other shares.
Lowered lower(const Lowered& given, const Target& target);

}  // namespace offramp::cuda

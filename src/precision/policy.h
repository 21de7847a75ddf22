#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace offramp::precision {

using Reasons = std::unordered_map<const Node*, std::string>;
using ValueSet = std::unordered_set<const Value*>;

/// What is known beyond the graph itself.
struct Evidence {
  Reasons pins;          ///< Nodes that must stay in float32.
  ValueSet overflowing;  ///< Values that were seen too close to the end of the narrow type's range.
  std::string_view seen_on = "the samples";
};

/// How each node that reads or writes float32 is to be computed.
struct Policy {
  DType narrow = DType::Float16;
  std::unordered_set<const Node*> narrowed = {};
  Reasons kept = {};

  /// The narrowed attention whose masks may exceed the range.
  std::unordered_set<const Node*> with_large_masks = {};
};

Policy choose_policy(const Graph& graph, DType narrow, const Evidence& evidence);

}  // namespace offramp::precision

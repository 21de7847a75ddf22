#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

namespace offramp::passes {

/// An order of a graph's nodes in which each `Overwrite` follows all that reads its state.
struct WriteOrder {
  struct Step {
    const Node* node = nullptr;
    Values earlier = {};  ///< For an `Overwrite`, its operands of that name.
  };

  std::vector<Step> steps;

  /// If there is no such order, the graph's inputs whose old values are needed too long.
  std::set<const Value*> obstacles;
};

WriteOrder order_writes(const Graph& graph);

}  // namespace offramp::passes

#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace offramp::cuda {

/// The nodes that make the masks of paged attention, and give a number for each token and each key
/// that a table has room for. Every kernel that wants one computes it, since few of those are live.
std::unordered_set<const Node*> find_unstored_masks(const Graph& lowered);

}  // namespace offramp::cuda

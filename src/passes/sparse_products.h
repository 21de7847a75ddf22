#pragma once

#include "ir/graph.h"

namespace offramp::passes {

/// An importer states a sparse matrix as a `ScatterNd` of its entries into zeros. This multiplies
/// by one without building it.
Graph multiply_sparsely(const Graph& graph);

bool has_sparse_operand(const Node& node);

}  // namespace offramp::passes

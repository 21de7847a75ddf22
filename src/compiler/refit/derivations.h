#pragma once

#include "import/weight_ledger.h"
#include "runtime/derivation.h"

namespace offramp {

/// For the large constants of `graph` that are, bit for bit, weights of `table` merged or cast.
Derivations find_derivations(const Graph& graph, const WeightTable& table);

/// Makes each weight of `table` that a constant of `graph` holds unchanged a view of that constant.
void point_into_constants(WeightTable& table, const Graph& graph);

}  // namespace offramp

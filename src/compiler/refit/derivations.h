#pragma once

#include "import/weight_ledger.h"
#include "runtime/derivation.h"

namespace offramp {

/// For the large constants of `graph` that are, bit for bit, weights of `table` merged or cast.
Derivations find_derivations(const Graph& graph, const WeightTable& table);

}  // namespace offramp

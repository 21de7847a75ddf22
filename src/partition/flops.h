#pragma once

#include <optional>

#include "ir/graph.h"

namespace offramp {

/// An estimate of a node's arithmetic. A multiply-add counts as two, moving data as nothing, and
/// the rest as one for each element. `sizes` binds the symbols that are known before a call.
/// Nothing if the amount depends on data, or on work that cannot be seen.
std::optional<double> count_flops(const Node& node, const Bindings& sizes);

}  // namespace offramp

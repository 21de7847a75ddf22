#pragma once

#include <optional>

#include "ops/builder.h"

namespace offramp {

/// The node's results as constants that remember their origins, if all its operands are
/// constants. Results much larger than the operands, as of a broadcast, are left to be computed.
std::optional<Values> fold_constants(Builder& builder, const Node& node);

/// Whether its results follow from its operands alone, by a kernel of `reference`.
bool can_evaluate(const Node& node);

/// As `fold_constants`, for such a node, whatever that costs.
Values evaluate_constants(Builder& builder, const Node& node);

}  // namespace offramp

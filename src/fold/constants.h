#pragma once

#include <map>
#include <optional>
#include <string>

#include "ops/builder.h"

namespace offramp {

/// The node's results as constants that remember how they were made, if all its operands are
/// constants. Results much larger than the operands, as of a broadcast, are left to be computed.
std::optional<Values> fold_constants(Builder& builder, const Node& node);

/// What a constant would be if the model had these weights. All that it depends on must be given.
Tensor replay(const Origin& origin, const std::map<std::string, Tensor>& weights);

}  // namespace offramp

#pragma once

#include <optional>

#include "ops/builder.h"

namespace offramp {

/// The elements of a small integer or bool tensor, if they are known in terms of the symbols.
std::optional<Shape> known_sizes(const Value* value);

/// The node's result as a `sizes` node or a constant, if it only does arithmetic on sizes.
/// This is what makes chains of Shape, Gather and Concat vanish.
std::optional<Values> fold_sizes(Builder& builder, const Node& node);

/// False if `fold_sizes` is sure to leave the node.
bool may_fold_sizes(const Node& node);

}  // namespace offramp

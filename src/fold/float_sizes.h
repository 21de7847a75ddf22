#pragma once

#include <optional>

#include "ir/graph.h"

// Exporters turn `int(h / 2)` or `ceil(h / 7)` into casts to float and back. On numbers that a
// float holds exactly, that is integer arithmetic. These functions require the numbers to stay so.

namespace offramp {

/// The elements of a float tensor with their fractions dropped, if they follow from sizes.
std::optional<Shape> truncated_sizes(const Value* value, Symbols& symbols);

/// The same, only if they are known to have no fractions.
std::optional<Shape> whole_sizes(const Value* value, Symbols& symbols);

}  // namespace offramp

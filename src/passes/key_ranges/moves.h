#pragma once

#include <optional>

#include "ops/builder.h"

// A mask is studied as rows along its axis of keys. A *column* has one number for each such row: it
// has the mask's rank and an extent of 1 on that axis, and it may stretch along the others.

namespace offramp::passes {

/// A node that rearranges whole rows of its first operand, or takes a run of keys from each.
struct RowMove {
  const Node* node = nullptr;
  std::int64_t from = 0;  ///< The axis of the keys, in the operand and in the result.
  std::int64_t to = 0;
  Size skipped = 0;  ///< How many keys it leaves out at the start.

  static std::optional<RowMove> of(const Node& node, std::int64_t axis);

  /// Makes a column of the operand one of the result.
  const Value* apply(Builder& b, const Value* column) const;
};

/// `shape`, with an extent of 1 on that axis.
Shape column_shape(Shape shape, std::int64_t axis);

/// Whether `x` is a constant whose rows lie one after the other.
bool is_table(const Value* x, std::int64_t axis);

/// A column of int64 that was read off a table.
const Value* column_of_table(Builder& b, const Value* table, std::int64_t axis,
                             const Dims& numbers);

/// `x + y` and `x - y`, with no node for a constant zero.
const Value* plus(Builder& b, const Value* x, const Value* y);
const Value* minus(Builder& b, const Value* x, const Value* y);

}  // namespace offramp::passes

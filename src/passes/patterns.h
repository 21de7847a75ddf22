#pragma once

#include <optional>

#include "ir/kinds.h"
#include "ops/builder.h"

// Questions about nodes and values that many passes ask.

namespace offramp::passes {

bool is_computable_float(const Value* x);

/// Whether every value of `narrow` is one of `wide`.
bool holds_all_of(DType wide, DType narrow);

/// Looks through casts between floats of 16 bits or more, or only through those that lose nothing.
const Value* before_casts(const Value* x);
const Value* before_widening(const Value* x);

/// Whether the node is that kind of T.
template <class T, class Kind>
bool is(const Node& node, Kind kind) {
  const T* op = node.op.as<T>();
  return op != nullptr && op->kind == kind;
}

/// The operands whose role is `Data`.
Values data_operands(const Node& node);

/// Whether it is a view that leaves out no element.
bool shows_all(const Op& op);

/// The value of a constant with one element.
std::optional<double> number_in(const Value* x);

/// Whether attention can take it: kernels want a positive scale, and one that float16 holds well.
inline bool is_usable_scale(double scale) { return scale >= 0x1p-14 && scale <= 0x1p14; }

/// Whether all but the last `count` extents are 1.
bool varies_only_in_last(const Value* x, std::int64_t count);

/// Whether two shapes have the same last `count` extents.
bool end_alike(const Shape& one, const Shape& other, std::int64_t count);

/// Whether `x` comes from a reshape that leaves the last two axes alone.
bool keeps_matrices(const Value* x);

/// Whether the node multiplies by one constant matrix.
bool is_product_by_weight(const Node& node);

const Value* before_reshapes(const Value* x);

/// Whether its elements are 0, 1, 2 and so on.
bool is_range(const Value* x);

/// Undoes the broadcasts of an operand that stretches by itself.
const Value* before_broadcasts(const Value* x);

}  // namespace offramp::passes

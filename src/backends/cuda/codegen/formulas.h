#pragma once

#include "backends/cuda/codegen/emitter.h"

// Each function writes the code for one element of a node's result, and names that number.

namespace offramp::cuda {

/// Whether `formula` knows the operator, or lowering turns it into ones that it does.
bool has_formula(const Op& op);
bool has_arithmetic_formula(const Op& op);

Expr formula(Emitter& out, const Node& node, const Position& position, const Expr& guard);

/// Operators whose operands' elements are at the result's own position.
Expr arithmetic_formula(Emitter& out, const Node& node, const Position& position,
                        const Expr& guard);

/// Whether it is a reduction that has a formula, for a kernel that needs few of its results.
bool is_short_sum(const Node& node);

/// Products, windows, patches and short sums.
std::optional<Expr> window_formula(Emitter& out, const Node& node, const Position& position,
                                   const Expr& guard);

/// An index from the data, where a negative one counts from the end. -1 if it is out of range.
Expr counted_from_the_end(Code& code, const Expr& index, const Size& extent);

/// The nearest value that `dtype` holds. An integer wraps.
Expr rounded(DType dtype, const Expr& x);

/// What a number becomes in `dtype`'s type of number. Only integers are narrowed.
Expr wrapped(Code& code, DType dtype, const Expr& x);

/// The ends of the type's range.
Expr lowest(DType dtype);
Expr highest(DType dtype);

}  // namespace offramp::cuda

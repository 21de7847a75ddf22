#pragma once

#include "backends/cuda/codegen/emitter.h"

// Each function writes the code for one element of a node's result, and names that number.

namespace offramp::cuda {

/// Whether `formula` knows the operator, or lowering turns it into ones that it does.
bool has_formula(const Op& op);
bool has_arithmetic_formula(const Op& op);

std::string formula(Emitter& out, const Node& node, const Position& position,
                    const std::string& guard);

/// Operators whose operands' elements are at the result's own position.
std::string arithmetic_formula(Emitter& out, const Node& node, const Position& position,
                               const std::string& guard);

/// Products, windows and patches.
std::optional<std::string> window_formula(Emitter& out, const Node& node, const Position& position,
                                          const std::string& guard);

/// What a number becomes in `dtype`'s type of number. Only integers are narrowed.
std::string wrapped(Code& code, DType dtype, const std::string& expression);

/// The ends of the type's range.
std::string lowest(DType dtype);
std::string highest(DType dtype);

}  // namespace offramp::cuda

#pragma once

#include "passes/rows/claims.h"

namespace offramp::passes {

/// Whether `premises` knows the operator. It knows none with bodies, and few composites.
bool has_row_rule(const Op& op);

/// The claims about a node's operands from which that about its result follows. Nothing if no
/// such claims are known.
std::optional<Claims> premises(const Claim& result, const Batch& batch);

}  // namespace offramp::passes

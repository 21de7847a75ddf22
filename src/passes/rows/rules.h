#pragma once

#include "passes/rows/claims.h"

namespace offramp::passes {

/// The claims about the operands of a node without bodies from which that about its result
/// follows. Nothing if no such claims are known.
std::optional<Claims> premises(const Claim& result, const Batch& batch);

}  // namespace offramp::passes

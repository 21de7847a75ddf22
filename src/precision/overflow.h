#pragma once

#include "precision/interpreter.h"
#include "precision/policy.h"

namespace offramp::precision {

/// Adds to `evidence` what comes within a factor of 2 of overflowing `narrow` in one step.
void note_overflows(const Interpreter::Step& step, DType narrow, Evidence& evidence);

}  // namespace offramp::precision

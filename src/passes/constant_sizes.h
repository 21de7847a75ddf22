#pragma once

#include "ir/graph.h"

namespace offramp::passes {

/// The memory that its constants take, those of nested graphs included.
std::size_t constant_bytes(const Graph& graph);

/// Fails if something that depends on no input is too large for any machine.
void refuse_huge_constants(const Graph& graph);

}  // namespace offramp::passes

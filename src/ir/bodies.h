#pragma once

#include "ir/graph.h"

// A body has symbols of its own, so that what it requires holds only if it runs.

namespace offramp {

/// Declares the body's symbols around it too. A call binds them all in one place, so no later one
/// may take the same name.
void reserve_symbols(Graph& around, const Graph& body);

/// Adds the body's nodes and requirements to `target`, and returns its outputs there.
/// An argument may be null if nothing reads it.
Values inline_body(Graph& target, const Graph& body, const Values& arguments);

}  // namespace offramp

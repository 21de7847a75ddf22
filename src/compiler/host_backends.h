#pragma once

#include "compiler/backends.h"

namespace offramp {

/// What can run `graph` on the CPU: those of `names` that work here, `reference`, and the functions
/// of its opaque nodes.
Backends host_backends(const Graph& graph, std::vector<std::string> names,
                       const functions::Functions& given = {});

}  // namespace offramp

#pragma once

#include <functional>
#include <optional>

#include "verify/oracle.h"
#include "verify/tolerance.h"

namespace offramp {

/// Compiles a graph in the way that is under suspicion, and runs it once.
using Suspect = std::function<NamedTensors(const Graph&, const NamedTensors& inputs)>;

/// A small part of `graph` that `suspect` gets wrong though its inputs are right. The last of its
/// nodes is the first that diverges. Nothing if the whole graph comes out right.
///
/// It compiles parts, and never looks inside one: a value that is made an output is no longer fused
/// with its readers, which would hide a fault of that fusion.
std::optional<TestCase> find_divergence(const Graph& graph, const NamedTensors& inputs,
                                        const Suspect& suspect, Tolerance tolerance,
                                        const Backends& host);

}  // namespace offramp

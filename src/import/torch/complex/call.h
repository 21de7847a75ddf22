#pragma once

#include "import/torch/importers.h"
#include "import/torch/program.h"

namespace offramp::torch {

/// Whether any operand or result of the node is complex.
bool has_complex_values(const NodeDef& node, const GraphDef& graph);

/// Runs the importer of such a node. `arguments` and the results hold pairs.
Values call_with_complex_values(
    Builder& b, const NodeDef& node, const GraphDef& graph, std::vector<NamedArgument> arguments,
    const std::function<Values(Builder&, std::vector<NamedArgument>)>& importer);

}  // namespace offramp::torch

#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace offramp::passes {

/// Tries to prove of each output that a row of it, along the first axis, depends on that row of the
/// inputs alone: not on other rows, on its position or on their number. Gives the outputs for which
/// that fails, each with the reason.
std::map<std::string, std::string> find_dependent_rows(const Graph& graph);

}  // namespace offramp::passes

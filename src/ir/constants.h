#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace offramp {

/// Visits the constant behind each operand and output, in nested graphs too.
void for_each_constant(const Graph& graph, const std::function<void(const Constant&)>& visit);

/// The names of the weights that went into a constant, in the order in which they did.
std::vector<std::string> weights_in(const Origin& origin);

}  // namespace offramp

#pragma once

#include <functional>
#include <map>
#include <string>

#include "passes/rows/claims.h"

namespace offramp::passes {

/// Tries to prove of each output that a row of it, along the first axis, depends on that row of the
/// inputs alone: not on other rows, on its position or on their number. Gives the outputs for which
/// that fails, each with the reason.
std::map<std::string, std::string> find_dependent_rows(const Graph& graph);

using Axiom = std::function<bool(const Claim&)>;

/// Tries to prove one claim about `rows` rows from those that are given. Says why that fails.
std::optional<std::string> refute_rows(const Graph& graph, const Size& rows, const Claim& goal,
                                       const Axiom& is_given);

}  // namespace offramp::passes

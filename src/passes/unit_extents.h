#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

// A graph cannot say what a model does only where an extent that varies happens to be 1: broadcast
// it, or squeeze it away. These find such places in a graph as it was imported.

namespace offramp::passes {

struct InputAxis {
  std::size_t input = 0;
  std::size_t axis = 0;
  OFFRAMP_FIELDS(input, axis);

  bool operator==(const InputAxis&) const = default;
};

using InputAxes = std::vector<InputAxis>;

/// Sets of axes that the graph needs to be as long as some other, but that the model would
/// broadcast if they were all 1. To stretch the inputs along them beforehand gives the same
/// results. `measured` are the values whose shapes the model reads.
std::vector<InputAxes> find_stretchable_axes(const Graph& graph,
                                             const std::set<const Value*>& measured);

/// Why a graph refuses 1 for an extent.
inline constexpr std::string_view kKeptBySqueeze = "a Squeeze without axes";

/// The sets of axes for which it does so, with the largest first. None if there are too many.
std::vector<InputAxes> find_squeezable_axes(const Graph& graph);

}  // namespace offramp::passes

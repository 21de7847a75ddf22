#pragma once

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace offramp::passes {

/// Something that the data of a call can do wrong.
struct Fault {
  std::string message;

  /// Whether it is an infinity or a NaN, which is no fault if float32 gives it too.
  bool is_overflow = false;
};

/// Which faults a graph is to look for by itself.
struct Checks {
  /// Indices out of range, integers divided by zero and failed assertions. On the host, the kernels
  /// report these.
  bool of_data = false;

  /// The name of the precision that the graph was lowered to, if any: its results must be finite.
  std::string lowered_to = {};
};

/// A graph with one more output, its verdict: an int32 that is 0, or the code of the first fault.
struct CheckedGraph {
  Graph graph;
  std::vector<Fault> faults;
};

/// Adds ordinary nodes that find the verdict, in nested graphs too, so a back end need know nothing
/// of checks. Nothing if there is no fault to look for.
std::optional<CheckedGraph> add_checks(const Graph& graph, const Checks& checks);

/// The position of the verdict among the outputs.
std::optional<std::size_t> find_verdict(const Graph& graph);

/// The nodes that nothing but the verdict needs.
std::unordered_set<const Node*> find_checks(const Graph& graph);

/// The fault of a code that is not 0.
const Fault& fault_of(const std::vector<Fault>& faults, std::int32_t code);

/// Files of version 1 that were compiled with `checked` hold a verdict as their last state.
Graph without_stored_verdict(Graph graph);

}  // namespace offramp::passes

#pragma once

#include <unordered_map>
#include <vector>

#include "backends/backend.h"
#include "ir/extract.h"

namespace offramp {

using NodeList = std::vector<const Node*>;

/// Some nodes of a model as a model of their own, with a call of it and the right results.
struct TestCase {
  NodeList nodes;  ///< In the whole graph.
  Graph graph;
  NamedTensors inputs = {};
  NamedTensors expected = {};
};

/// Every value of one call of a graph, with 16-bit floats computed in float32.
class Oracle {
 public:
  Oracle(const Graph& graph, const NamedTensors& inputs, const Backends& host);

  /// `nodes` must be in the graph's order. Only what the rest of the graph reads is an output, so
  /// that a back end may fuse the nodes as it did in the whole.
  TestCase cut(const NodeList& nodes) const;

 private:
  TestCase with_inputs(const NodeList& nodes, const Extract& part) const;

  Extractor extractor_;
  std::unordered_map<const Value*, Tensor> values_;
  Bindings sizes_;
};

NodeList all_nodes(const Graph& graph);

}  // namespace offramp

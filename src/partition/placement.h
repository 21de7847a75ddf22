#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/backend.h"
#include "offramp/options.h"
#include "partition/yielding.h"

namespace offramp {

/// Nodes that one back end compiles together, in an order in which they can run.
struct Region {
  std::size_t backend = 0;  ///< A position in the list of back ends.
  std::vector<const Node*> nodes;
  bool waits = false;  ///< Whether it is one node that waits for the GPU.
};

/// Which back end each node of a graph is on, and why not on an earlier one.
class Placement {
 public:
  struct Seat {
    std::size_t backend = 0;
    std::string reason = {};
  };

  /// Each node goes to the first back end that accepts it, or to its place in `seats` if those are
  /// given. The first three arguments must outlive this object.
  Placement(const Graph& graph, const Backends& backends, const Options& options,
            Yielding yielding = {}, std::span<const Seat> seats = {});

  const Graph& graph() const { return graph_; }
  const Backends& backends() const { return backends_; }
  std::size_t backend_of(const Node& node) const { return seats_.at(node.number).backend; }

  /// Whether the node serves only the graph's verdict, and so is none of the model's.
  bool is_check(const Node& node) const { return checks_.contains(&node); }

  /// Such as "tensorrt: TensorRT has no float64". Empty on the first back end.
  const std::string& reason_for(const Node& node) const { return seats_.at(node.number).reason; }

  /// Moves a node on to the next back end that accepts it.
  void refuse(const Node& node, const std::string& reason);

  /// The regions in the order they run. Those not worth an engine are moved on first.
  std::vector<Region> form_regions();

 private:
  void settle(const Node& node);
  bool is_on_gpu(const Node& node) const;
  bool is_among_host_nodes(const Region& region) const;
  Support is_worthwhile(const Region& region) const;

  const Graph& graph_;
  const Backends& backends_;
  const Options& options_;
  Yielding yielding_;
  std::unordered_set<const Node*> checks_;
  std::vector<Seat> seats_;
  std::unordered_multimap<const Node*, const Node*> neighbours_;  // Of nodes that handle shapes.
};

}  // namespace offramp

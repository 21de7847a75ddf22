#pragma once

#include <array>
#include <unordered_set>
#include <vector>

#include "backends/cuda/arch.h"
#include "ir/graph.h"

namespace offramp::cuda {

/// Nodes that one kernel computes. Only `stored` reaches memory.
struct Group {
  std::vector<const Node*> nodes;  ///< In the graph's order. Views may be in other groups too.
  Values stored;  ///< The last node's results first. Without reductions, others have its shape.

  /// A product, attention or a routine. Nodes after it follow its elements one to one.
  const Node* anchor = nullptr;

  /// Reductions over the same axes of operands of one shape. Never beside an anchor.
  std::vector<const Node*> reductions = {};

  /// Whether it reads only constants, and so runs once.
  bool is_setup = false;

  /// None, or groups that do the same work in turn, on the same `operands`: each prepares an
  /// operand of the anchor, but for the last, which does all the rest. A product has two.
  std::vector<Group> parts = {};

  /// The memory that it touches: what it reads, then `stored`, and then what may be left there on
  /// the way: the anchor's result by a library, and the results of its parts.
  Values operands = {};
  std::size_t reads = 0;

  /// If not null, the even and the odd columns of the anchor's product, which is read in no other
  /// way. They take its place as what the later nodes follow one to one.
  std::array<const Value*, 2> alternates = {};

  /// For attention: whether all that finds and holds its old keys is whole before it starts.
  bool starts_early = false;

  /// The position of the memory that holds `value`.
  std::size_t operand_of(const Value* value) const;
};

struct Fusion {
  std::vector<Group> groups;  ///< In the order they run.

  /// What no call changes: the graph's constants and the results of setup.
  std::unordered_set<const Value*> constants;
};

/// Takes a lowered graph.
Fusion fuse(const Graph& graph, const Target& target);

bool is_product(const Op& op);
bool is_window(const Op& op);

/// A `ScatterNd` that replaces whole bytes.
bool is_slice_scatter(const Node& node);

}  // namespace offramp::cuda

#pragma once

#include <vector>

#include "ir/graph.h"

// A model is mostly a few blocks, many times over. They are found by its structure alone.

namespace offramp {

/// Nodes in a row, such as an attention with its norm, its products and its residual.
struct Block {
  std::vector<const Node*> nodes;  ///< Of the first of its kind.
  std::size_t repeats = 1;         ///< How many have the same operators on the same types.
  std::size_t weight_bytes = 0;
  double cost = 0;  ///< Of one. It is an estimate of the time, in no unit.
};

/// The distinct blocks, the one that costs the most in all first. Every node is in some repeat.
std::vector<Block> find_blocks(const Graph& graph, const Bindings& sizes);

/// Blocks that can stand for the graph in a contest.
struct Sample {
  std::vector<Block> blocks;  ///< Empty if the whole is about as quick to build.

  /// Whether to build an engine of the whole takes long, and much of the host's memory.
  bool is_of_large_model = false;

  double coverage = 0;  ///< The share of the cost that the blocks stand for.
};

Sample choose_sample(const Graph& graph, const Bindings& sizes);

/// A graph that can be called by itself, with the part's inputs and outputs first. Each of its
/// sizes is the extent of an input, which is empty if it serves only that.
Graph standing_alone(const Graph& part);

/// The same for a block of `whole`. The states that it reads and writes stay states.
Graph standing_alone(const Block& block, const Graph& whole);

}  // namespace offramp

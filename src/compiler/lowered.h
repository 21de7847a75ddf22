#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/passes.h"

namespace offramp {

/// A graph as the back ends get it, with some of its composites in parts.
class Lowered {
 public:
  /// For each round of decomposing, a 0 or a 1 for each composite that was asked about.
  using Choices = std::vector<std::string>;

  Lowered(std::shared_ptr<const Graph> graph, Choices choices);

  /// One round on `graph`, which the `earlier` choices made.
  static Lowered by(const passes::Choice& wanted, const Graph& graph, const Options& options,
                    Choices earlier = {});

  /// Repeats the choices, which are not empty, and asks no back end.
  static Lowered like(const Choices& choices, const Graph& graph, const Options& options);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  const Choices& choices() const { return choices_; }

  /// Graphs with the same operators in the same order share it.
  const std::string& key() const { return key_; }

  /// Stands for these nodes of this graph.
  std::string key_of(std::span<const Node* const> nodes) const;

 private:
  std::shared_ptr<const Graph> graph_;
  Choices choices_;
  std::string key_;
};

}  // namespace offramp

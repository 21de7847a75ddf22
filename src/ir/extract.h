#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/tables.h"

namespace offramp {

/// Some nodes of a graph as a graph of their own, and where that meets the rest.
struct Extract {
  std::shared_ptr<const Graph> graph;
  Values inputs;   ///< The whole graph's value behind each input. Constants stay inside.
  Values outputs;  ///< Likewise for each result that is needed outside.
};

using Layouts = std::unordered_map<const Value*, Layout>;

/// Cuts parts out of one graph.
class Extractor {
 public:
  /// Values that `layouts` does not name keep their own.
  explicit Extractor(const Graph& whole, Layouts layouts = {});

  /// `nodes` must be in an order in which they can run. Inputs and outputs keep the whole graph's
  /// names where they have any, and no two share a name.
  Extract extract(std::span<const Node* const> nodes) const;

 private:
  Layout layout_of(const Value* value) const;

  const Graph& whole_;
  Layouts layouts_;
  ValueTable<std::size_t> use_counts_;
  std::unordered_map<const Value*, std::string> output_names_;
};

/// How often each value is an operand or a graph output.
ValueTable<std::size_t> count_uses(const Graph& graph);

}  // namespace offramp

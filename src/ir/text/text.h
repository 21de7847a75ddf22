#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "support/bytes.h"

// The text form of a graph. docs/architecture.md gives its grammar by example.

namespace offramp {

struct PrintOptions {
  bool provenance = true;  ///< Whether to print nodes' sources and constants' origins.

  /// If set, large constants are appended here and named by their position.
  std::vector<Bytes>* blobs = nullptr;
};

std::string print_graph(const Graph& graph, const OpSet& ops, const PrintOptions& options = {});

/// Parses and verifies. Constants that lie in `blobs` are not copied.
Graph parse_graph(std::string_view text, const OpSet& ops, std::span<const Bytes> blobs = {});

}  // namespace offramp

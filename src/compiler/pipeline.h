#pragma once

#include <memory>

#include "compiler/backends.h"
#include "runtime/file_format.h"
#include "runtime/plan.h"

namespace offramp {

/// A graph placed on back ends and compiled by them.
struct Compilation {
  std::shared_ptr<const Plan> plan;
  std::vector<CompiledRegion> regions;
  Report placement;               ///< Without the sizes of the engines, which may yet grow.
  std::vector<std::string> keys;  ///< The key of each region's artifact.
  Artifacts failures;             ///< Which nodes failed to build, so that a load need not retry.
  functions::Functions functions;

  Report report() const;
  Artifacts artifacts() const;
};

/// Where the nodes of an optimized graph would go.
Report explain_graph(const Graph& graph, const Options& options, Lineup lineup);

/// Lowers, places and compiles an optimized graph, using what fits of `saved`. Nodes that fail to
/// build, and back ends that turn out not to work here, give way to the next.
Compilation compile_graph(const Graph& graph, const Options& options, Lineup lineup,
                          const Artifacts& saved = {});

}  // namespace offramp

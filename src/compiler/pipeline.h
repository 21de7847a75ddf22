#pragma once

#include <memory>

#include "backends/compile_context.h"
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
  Artifacts decisions;  ///< Which builds failed and who won, so that a load need not find out.
  functions::Functions functions;
  std::string setbacks = {};  ///< All that went wrong for any candidate of its contest.

  Report report() const;
  Artifacts artifacts() const;
};

/// What a contest asks of one compilation.
struct Guidance {
  /// Regions that go to the next back end: the reason, by the key of the region.
  std::map<std::string, std::string> moves = {};

  /// Of the same graph and line-up. Its failures are not repeated, nor its regions built again.
  const Compilation* earlier = nullptr;

  /// Called before anything is put on the GPU. It may wait, or throw.
  std::function<void()> before_activating = nullptr;

  /// Whether it may well be thrown away, so that its troubles are not worth a warning.
  bool is_tentative = false;

  /// Whether to add no checks, so that its regions have the model's own inputs and outputs.
  bool is_unchecked = false;

  CompileContext context = {};
};

/// The messages of all that failed while it was compiled.
std::string troubles_of(const Compilation& compiled, const Lineup& lineup);

/// Whether `saved` holds anything that the back end of that name built.
bool has_regions_of(const Artifacts& saved, std::string_view backend);

/// Where the nodes of an optimized graph would go.
Report explain_graph(const Graph& graph, const Options& options, Lineup lineup);

/// Lowers, places and compiles an optimized graph, using what fits of `saved`. Nodes that fail to
/// build, and back ends that turn out not to work here, give way to the next.
Compilation compile_graph(const Graph& graph, const Options& options, Lineup lineup,
                          const Artifacts& saved = {}, const Guidance& guidance = {});

}  // namespace offramp

#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "backends/compile_context.h"
#include "compiler/compilation.h"

namespace offramp {

/// What a contest asks of one compilation.
struct Guidance {
  /// Regions that go to the next back end: the reason, by the key of the region.
  std::map<std::string, std::string> moves = {};

  /// Of the same graph and line-up. Work goes on from its placement, and keeps what it built.
  const Compilation* earlier = nullptr;

  /// Called before anything is put on the GPU. It may wait, or throw.
  std::function<void()> before_activating = nullptr;

  /// Whether it may well be thrown away, so that its troubles are not worth a warning.
  bool is_tentative = false;

  /// Whether it surely will be.
  bool is_rehearsal = false;
};

/// Takes one optimized graph to any number of plans, on any number of threads.
class GraphCompiler {
 public:
  struct Settings {
    Artifacts saved = {};  ///< Whatever fits of this is used.
    CompileContext context = {};

    /// Whether to add no checks, so that its regions have the model's own inputs and outputs.
    bool is_unchecked = false;
  };

  /// The graph and the options must outlive it.
  GraphCompiler(const Graph& graph, const Options& options, Settings settings);

  const Graph& graph() const { return graph_; }
  const Options& options() const { return options_; }
  const Artifacts& saved() const { return settings_.saved; }
  const CompileContext& context() const { return settings_.context; }
  const Decisions& decided() const { return decided_; }

  /// Where the nodes would go.
  Report explain(Lineup lineup) const;

  /// Lowers, places and compiles. Nodes that fail to build, and back ends that turn out not to work
  /// here, give way to the next.
  Compilation compile(Lineup lineup, const Guidance& guidance = {}) const;

  /// Follows the saved placement, and asks nothing of a back end that has no node in it. Nothing if
  /// there is none, or if any part of it does not hold here.
  std::optional<Compilation> repeat(Lineup lineup) const;

 private:
  /// The graph with its checks, which are added once.
  const passes::CheckedGraph* checked_for(const Lineup& lineup) const;

  const Graph& graph_;
  const Options& options_;
  const Settings settings_;
  const Decisions decided_;

  mutable std::mutex mutex_;
  mutable std::map<bool, std::optional<passes::CheckedGraph>> checked_;  // By whether on a GPU.
};

Compilation compile_graph(const Graph& graph, const Options& options, Lineup lineup,
                          const Artifacts& saved = {}, const Guidance& guidance = {});

}  // namespace offramp

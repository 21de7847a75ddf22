#pragma once

#include <optional>
#include <set>

#include "compiler/lowered.h"
#include "compiler/pipeline.h"
#include "partition/bisect.h"
#include "partition/placement.h"

namespace offramp {

/// Compiles a graph on one line-up of back ends. All arguments must outlive it.
class Attempt {
 public:
  /// Thrown when a back end turns out not to work here.
  struct Dropout {
    const Backend* backend;
    std::string reason;
  };

  /// `checked` is null for a graph with no checks.
  Attempt(const GraphCompiler& compiler, const passes::CheckedGraph* checked, const Lineup& lineup,
          const Guidance& guidance);

  Report explain() &&;
  Compilation compile() &&;
  std::optional<Compilation> repeat(const SavedPlacement& placed) &&;

 private:
  using Nodes = std::span<const Node* const>;
  using Guard = std::function<void(const Region&, const Extractor&, const std::function<void()>&)>;

  const Graph& graph() const { return *lowered_->graph(); }
  Graph with_state_in_place() const;
  void place(const Graph& graph, Lowered::Choices earlier = {});
  bool seat(Lowered lowered, const SavedPlacement& placed);
  void resume(const Compilation& earlier);
  void repeat_remedies();
  void move_regions();
  void apply(const Remedy& remedy);
  void recover();

  std::optional<Compilation> build_regions(const Guard& guard);
  void find_culprits_in(const Region& region, const Extractor& extractor, const BuildError& error);
  std::string key_of(const Backend& backend, Nodes nodes) const;
  std::shared_ptr<Executable> build(const Backend& backend, const Extract& part,
                                    const std::string& key);
  void activate(Executable& executable) const;
  void add_region(const Region& region, const Extractor& extractor, Compilation& result);

  Report checked_report(const std::vector<Region>& regions) const;
  SavedPlacement saved_placement() const;

  const GraphCompiler& compiler_;
  const Options& options_;
  const Graph& subject_;
  const Plan::Faults faults_;
  const Lineup& lineup_;
  const Backends candidates_;
  const Guidance& guidance_;

  std::optional<Lowered> lowered_;
  std::optional<Placement> placement_;
  std::string remedies_key_;
  std::vector<Remedy> remedies_;
  std::vector<Culprit> culprits_;
  std::map<std::string, std::shared_ptr<Executable>> built_;
  std::set<std::shared_ptr<Executable>> active_;
};

}  // namespace offramp

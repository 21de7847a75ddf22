#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "compiler/model_source.h"
#include "compiler/pipeline.h"
#include "compiler/prepare.h"
#include "runtime/executor_pool.h"

namespace offramp {

/// What a Program holds: the portable graph, its compilation, and idle contexts.
class CompiledModel : public std::enable_shared_from_this<CompiledModel> {
 public:
  /// Goes through the cache. `functions` run the opaque nodes for which no kernel is registered.
  static std::shared_ptr<CompiledModel> compile(const ModelSource& source, const Options& options,
                                                functions::Functions functions = {});
  static Report explain(const ModelSource& source, const Options& options,
                        functions::Functions functions = {});

  static std::shared_ptr<CompiledModel> compile(Graph imported, const Options& options,
                                                functions::Functions functions = {},
                                                std::string convention = {});
  static std::shared_ptr<CompiledModel> load(const std::filesystem::path& path,
                                             const Options& given);

  CompiledModel(Graph optimized, Options options, const Lineup& lineup, const Artifacts& saved,
                std::string convention, PrecisionNotes notes = {});

  /// Takes what `wrap_plan` gave.
  CompiledModel(Compilation wrapped, Options options);

  const Graph& graph() const { return graph_; }
  const Options& options() const { return options_; }
  Report report() const { return report_of(*compiled_); }

  /// How a PyTorch model is called, as JSON. Empty for any other.
  const std::string& convention() const { return convention_; }

  /// The report of what a call really runs, which differs if the target is not here.
  Report running_report() { return report_of(*runnable()); }
  std::shared_ptr<const Plan> running_plan() { return runnable()->plan; }

  void save(const std::filesystem::path& path) const;
  void export_plan(const std::filesystem::path& path) const;

  std::unique_ptr<Executor> create_executor(std::optional<Stream> stream);

  /// Lends an executor that no other thread is using. Its return is the release of the result.
  std::shared_ptr<Executor> borrow_executor(std::optional<Stream> stream = std::nullopt);

 private:
  friend class CachedCompiler;

  /// What `save` writes. Without the graph, it is of use only to one who has that.
  ProgramFile to_file(bool with_graph) const;

  std::shared_ptr<const Compilation> runnable();
  Executor::Settings executor_settings(std::optional<Stream> stream = std::nullopt) const;
  Report report_of(const Compilation& compiled) const;

  Graph graph_;
  Options options_;
  std::string convention_;
  PrecisionNotes notes_;
  bool is_from_cache_ = false;
  std::shared_ptr<const Compilation> compiled_;

  std::mutex mutex_;  // Guards what follows. Never held while a driver is called.
  std::shared_ptr<const Compilation> runnable_;
  std::shared_ptr<ExecutorPool> pool_;
};

}  // namespace offramp

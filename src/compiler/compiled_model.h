#pragma once

#include <filesystem>
#include <memory>

#include "compiler/model_source.h"
#include "compiler/pipeline.h"
#include "compiler/prepare.h"
#include "compiler/refit/blueprint.h"
#include "runtime/executor_pool.h"

namespace offramp {

/// The artifact that only a generator's file has.
inline constexpr const char* kGeneratorKey = "generator";

/// What a Program holds: the portable graph, its compilation, and idle contexts.
class CompiledModel : public std::enable_shared_from_this<CompiledModel> {
 public:
  /// A program's file, taken apart.
  struct Stored {
    ProgramFile file;
    Graph graph;
    Options options;  ///< The file's, with those about this machine from `given`.
    std::optional<Blueprint> blueprint;

    static Stored read(ProgramFile file, const Options& given);
  };

  /// The graph for the calls that give an ONNX model's defaults, and their values.
  struct StoredDefaults {
    Stored graph;
    NamedTensors values;

    static std::optional<StoredDefaults> take_from(Artifacts& artifacts, const Options& given);
  };

  /// Goes through the cache. `functions` run the opaque nodes for which no kernel is registered.
  /// `example` is as in `Lineup`.
  static std::shared_ptr<CompiledModel> compile(const ModelSource& source, const Options& options,
                                                functions::Functions functions = {},
                                                std::function<NamedTensors()> example = nullptr);
  static Report explain(const ModelSource& source, const Options& options,
                        functions::Functions functions = {},
                        std::function<NamedTensors()> example = nullptr);

  static std::shared_ptr<CompiledModel> compile(Graph imported, const Options& options,
                                                functions::Functions functions = {},
                                                std::string convention = {});
  static std::shared_ptr<CompiledModel> load(const std::filesystem::path& path,
                                             const Options& given);

  /// In these, `path` is for messages.
  static std::shared_ptr<CompiledModel> load(const Bytes& contents,
                                             const std::filesystem::path& path,
                                             const Options& given);
  static std::shared_ptr<CompiledModel> restore(Stored stored, const std::filesystem::path& path,
                                                std::optional<OwnCalls> own_calls = std::nullopt);

  CompiledModel(Graph optimized, Options options, const Lineup& lineup, const Artifacts& saved,
                std::string convention, PrecisionNotes notes = {},
                std::optional<Blueprint> blueprint = std::nullopt,
                const CompileContext& context = {});

  /// Takes what `wrap_plan` gave.
  CompiledModel(Compilation wrapped, Options options);

  /// Compiles `source`, which is this model with those axes fixed at 1, for the calls that have
  /// that. It comes before any call. If the two cannot be one program, those calls stay refused.
  void add_alternative(const ModelSource& source, const passes::InputAxes& at_one,
                       functions::Functions functions = {});

  Program program() { return Program(shared_from_this()); }

  /// It lasts until the next refit.
  const Graph& graph() const { return generation()->graph; }
  std::vector<Port> inputs() const { return Signature(generation()->graph).inputs(); }
  std::vector<Port> outputs() const { return Signature(generation()->graph).outputs(); }
  const Options& options() const { return options_; }
  Report report() const;

  /// How a PyTorch model is called, or an `onnx::Convention`, as JSON. Or empty.
  const std::string& convention() const { return convention_; }

  /// Null if each call must give just the `inputs()`.
  const std::shared_ptr<const OptionalInputs>& optional_inputs() const { return optional_inputs_; }

  /// The report of what a call really runs, which differs if the target is not here.
  Report running_report() { return report_of(*runnable()); }

  /// One for each step of that plan, even one that only checks for faults.
  std::vector<Report::Region> running_regions() { return runnable()->placement.regions; }
  std::shared_ptr<const Plan> running_plan() { return runnable()->plan; }

  void refit(const NamedTensors& weights);

  /// From a checkpoint or a model.
  void refit(const ModelSource& source);

  void save(const std::filesystem::path& path) const;
  void export_plan(const std::filesystem::path& path) const;

  /// What `save` writes. Without the graph, it is of use only to one who has that.
  ProgramFile to_file(bool with_graph) const;

  std::unique_ptr<Executor> create_executor(std::optional<Stream> stream);

  /// Lends an executor that no other thread is using. Its return is the release of the result.
  std::shared_ptr<Executor> borrow_executor(std::optional<Stream> stream = std::nullopt);

  /// Executors apart from those, for calls that keep their inputs in other places.
  std::shared_ptr<ExecutorPool> create_pool();

 private:
  friend class CachedCompiler;

  /// All that a refit replaces.
  struct Generation {
    Graph graph;
    PrecisionNotes notes = {};
    std::optional<Blueprint> blueprint = std::nullopt;
    std::shared_ptr<const Compilation> compiled = nullptr;
  };

  void take_alternative(std::shared_ptr<CompiledModel> other);

  /// Fails unless one executor can run `other` too, which has that many more inputs.
  void expect_to_stand_in(const CompiledModel& other, std::size_t further_inputs) const;

  void add_defaults(const ModelSource& source, const Lineup& lineup);
  void take_defaults(std::shared_ptr<CompiledModel> other, NamedTensors values);
  void save_defaults(Artifacts& artifacts) const;
  void find_optional_inputs();

  std::shared_ptr<const Generation> generation() const;
  void replace_blueprint(const std::function<Blueprint(const Blueprint&)>& change);
  Lineup local_lineup(const Compilation& compiled) const;

  std::shared_ptr<const Compilation> runnable();
  Executor::Settings executor_settings(std::optional<Stream> stream = std::nullopt) const;
  std::unique_ptr<Executor> prepared_executor(std::optional<Stream> stream = std::nullopt);
  Report report_of(const Compilation& compiled) const;

  Options options_;
  Lineup lineup_;
  std::string convention_;
  bool is_from_cache_ = false;
  bool had_samples_ = false;
  std::vector<std::shared_ptr<CompiledModel>> alternatives_;
  std::shared_ptr<CompiledModel> with_defaults_;
  NamedTensors defaults_;
  std::shared_ptr<const OptionalInputs> optional_inputs_;
  std::shared_ptr<LatestPlan> latest_ = std::make_shared<LatestPlan>();  // That of `runnable_`.
  std::shared_ptr<KeptForGraphs> kept_for_graphs_ = std::make_shared<KeptForGraphs>();

  mutable ForkSafeMutex mutex_;  // Guards what follows. Never held while a driver is called.
  std::shared_ptr<const Generation> generation_;
  std::shared_ptr<const Compilation> runnable_;
  std::shared_ptr<ExecutorPool> pool_;
  std::unique_ptr<Executor> prepared_;  // For whichever context or pool first needs one.
};

}  // namespace offramp

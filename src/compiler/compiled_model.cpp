#include "compiler/compiled_model.h"

#include <array>

#include "backends/tensorrt/options.h"
#include "compiler/cache/cached_compiler.h"
#include "compiler/contest/contest.h"
#include "compiler/dumps.h"
#include "compiler/extensions.h"
#include "compiler/fastest.h"
#include "compiler/fp32_twin.h"
#include "compiler/lineups.h"
#include "compiler/options/options.h"
#include "compiler/options/profiles.h"
#include "compiler/plan_files.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "passes/constant_sizes.h"
#include "support/files.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace offramp {
namespace {

std::string alternative_key(std::size_t number) { return fmt::format("alternative {}", number); }

}  // namespace

CompiledModel::CompiledModel(Graph optimized, Options options, const Lineup& lineup,
                             const Artifacts& saved, std::string convention, PrecisionNotes notes,
                             std::optional<Blueprint> blueprint, const CompileContext& context)
    : options_(std::move(options)), lineup_(lineup), convention_(std::move(convention)) {
  if (blueprint) blueprint->share_memory_with(optimized);
  const auto first = std::make_shared<Generation>(
      Generation{std::move(optimized), std::move(notes), std::move(blueprint)});
  first->compiled = std::make_shared<const Compilation>(
      compile_fastest(first->graph, options_, lineup, saved, context));
  generation_ = first;
  find_optional_inputs();
  if (targets_this_machine(options_) || !first->compiled->plan->uses_gpu()) {
    runnable_ = first->compiled;
    latest_->exchange(runnable_->plan);
  }
  had_samples_ = !std::exchange(options_.samples, {}).empty();
  lineup_.example = nullptr;
  dump_compilation(*first->compiled, options_);
  if (runnable_) prepared_ = prepared_executor();
}

CompiledModel::CompiledModel(Compilation wrapped, Options options)
    : options_(std::move(options)),
      runnable_(std::make_shared<const Compilation>(std::move(wrapped))) {
  Graph copy = parse_graph(print_graph(*runnable_->plan->graph, operators()), operators());
  generation_ =
      std::make_shared<Generation>(Generation{.graph = std::move(copy), .compiled = runnable_});
  latest_->exchange(runnable_->plan);
  prepared_ = prepared_executor();
}

std::shared_ptr<const CompiledModel::Generation> CompiledModel::generation() const {
  const std::scoped_lock lock(mutex_);
  return generation_;
}

Report CompiledModel::report() const { return report_of(*generation()->compiled); }

Report CompiledModel::report_of(const Compilation& compiled) const {
  Report report = compiled.report();
  generation()->notes.add_to(report, options_);
  report.weight_bytes = passes::constant_bytes(generation()->graph);
  report.from_cache = is_from_cache_;
  return report;
}

std::shared_ptr<CompiledModel> CompiledModel::compile(const ModelSource& source,
                                                      const Options& options,
                                                      functions::Functions functions,
                                                      std::function<NamedTensors()> example) {
  const Progress progress("compiling");
  validate(options);
  const ThreadLimit threads(options.threads);
  Lineup lineup = lineup_for_compiling(options, std::move(functions));
  lineup.example = std::move(example);
  auto model = CachedCompiler(options, lineup).compile(source);
  tensorrt::expect_used(options, model->report());
  for (const passes::InputAxes& axes : passes::find_squeezable_axes(model->graph())) {
    model->add_alternative(source, axes, lineup.functions);
  }
  model->add_defaults(source, lineup);
  return model;
}

std::shared_ptr<CompiledModel> CompiledModel::compile(Graph imported, const Options& options,
                                                      functions::Functions functions,
                                                      std::string convention) {
  const ThreadLimit threads(options.threads);
  const Lineup lineup = lineup_for_compiling(options, std::move(functions));
  auto [graph, notes] = prepare(std::move(imported), options, lineup);
  auto model = std::make_shared<CompiledModel>(std::move(graph), options, lineup, Artifacts(),
                                               std::move(convention), std::move(notes));
  tensorrt::expect_used(options, model->report());
  return model;
}

Report CompiledModel::explain(const ModelSource& source, const Options& options,
                              functions::Functions functions,
                              std::function<NamedTensors()> example) {
  Graph imported = import_model(source, options, find_extension);
  const ThreadLimit threads(options.threads);
  Lineup lineup = choose_backends(options, Purpose::Explain);
  lineup.functions = std::move(functions);
  lineup.example = std::move(example);
  auto [graph, notes] = prepare(std::move(imported), options, lineup);
  Report report = GraphCompiler(graph, options, {}).explain(untimed_lineup(graph, options, lineup));
  tensorrt::expect_used(options, report);
  notes.add_to(report, options);
  report.weight_bytes = passes::constant_bytes(graph);
  if (!report.regions.empty()) report.contenders = contenders_in(lineup, options);
  return report;
}

std::shared_ptr<CompiledModel> CompiledModel::load(const std::filesystem::path& path,
                                                   const Options& given) {
  const Progress progress("loading");
  validate(for_loading({}, given));
  const ThreadLimit threads(given.threads);
  return load(read_file(path), path, given);
}

std::shared_ptr<CompiledModel> CompiledModel::load(const Bytes& contents,
                                                   const std::filesystem::path& path,
                                                   const Options& given) {
  std::optional<Stored> stored;
  std::vector<Stored> alternatives;
  std::optional<StoredDefaults> defaults;
  try {
    if (is_plan(path, contents.view())) {
      return std::make_shared<CompiledModel>(wrap_plan(contents, {}, given), given);
    }
    ProgramFile file = parse_program_file(contents);
    require(!file.artifacts.contains(kGeneratorKey),
            "it holds a generator, and no plain program\n  hint: open it with Generator");
    if (const std::vector<Bytes>* blobs = find_wrapped_plan(file.artifacts)) {
      return std::make_shared<CompiledModel>(wrap_plan(blobs->at(1), blobs->at(2), given), given);
    }
    while (auto inner = take_inner_file(file.artifacts, alternative_key(alternatives.size()))) {
      alternatives.push_back(Stored::read(std::move(*inner), given));
    }
    defaults = StoredDefaults::take_from(file.artifacts, given);
    stored = Stored::read(std::move(file), given);
  } catch (const Error& error) {
    const bool is_model = extension_of(path) == ".onnx" || extension_of(path) == ".pt2";
    fail("cannot load {}: {}{}", in_quotes(path.string()), error.what(),
         is_model ? "\n  hint: give a model to compile, which makes a program of it" : "");
  }
  auto model = restore(std::move(*stored), path);
  for (Stored& other : alternatives) model->take_alternative(restore(std::move(other), path));
  if (defaults) model->take_defaults(restore(std::move(defaults->graph), path), defaults->values);
  return model;
}

CompiledModel::Stored CompiledModel::Stored::read(ProgramFile file, const Options& given) {
  Graph graph =
      passes::without_stored_verdict(parse_graph(file.graph.view(), operators(), file.constants));
  std::optional<Blueprint> blueprint = Blueprint::take_from(file.artifacts);
  Options options = for_loading(parse_options(file.options), given);
  validate(options);
  return {std::move(file), std::move(graph), std::move(options), std::move(blueprint)};
}

std::shared_ptr<CompiledModel> CompiledModel::restore(Stored stored,
                                                      const std::filesystem::path& path,
                                                      std::optional<OwnCalls> own_calls) {
  auto& [file, graph, options, blueprint] = stored;
  const ThreadLimit threads(options.threads);
  Lineup lineup = lineup_for_loading(options, file.artifacts, path);
  lineup.own_calls = std::move(own_calls);
  return std::make_shared<CompiledModel>(std::move(graph), options, lineup, file.artifacts,
                                         file.convention, PrecisionNotes::read(file.artifacts),
                                         std::move(blueprint),
                                         CompileContext::for_loading(!options.no_rebuild));
}

ProgramFile CompiledModel::to_file(bool with_graph) const {
  const std::shared_ptr<const Generation> now = generation();
  ProgramFile file = {.options = saved_options(options_),
                      .artifacts = now->compiled->artifacts(),
                      .convention = convention_};
  now->notes.write(file.artifacts);
  if (!with_graph) return file;
  file.graph = Bytes(print_graph(now->graph, operators(), {.blobs = &file.constants}));
  if (now->blueprint) now->blueprint->add_to(file, now->graph);
  for (std::size_t number = 0; number < alternatives_.size(); ++number) {
    add_inner_file(file.artifacts, alternative_key(number),
                   alternatives_[number]->to_file(/*with_graph=*/true));
  }
  save_defaults(file.artifacts);
  return file;
}

void CompiledModel::save(const std::filesystem::path& path) const {
  const std::shared_ptr<const Generation> now = generation();
  for (const auto& [name, function] : now->compiled->functions) {
    require(function->backend != functions::kPyTorch,
            "the program cannot be saved, since {} runs in PyTorch\n"
            "  hint: give it a lowering or a kernel, with register_lowering or register_kernel",
            name);
  }
  write_program_file(path, to_file(/*with_graph=*/true));
}

void CompiledModel::export_plan(const std::filesystem::path& path) const {
  Bytes plan;
  try {
    const std::shared_ptr<const Generation> now = generation();
    plan = plan_without_checks(*now->compiled, now->graph, options_, lineup_);
  } catch (const Error& error) {
    fail("the program is no single TensorRT plan: {}", error.what());
  }
  write_file(path, std::array{plan.view()});
  if (needs_strict_fp32(plan)) {
    log(LogLevel::Warning, "TensorRT for RTX runs this plan only with NVIDIA_TF32_OVERRIDE=0 set");
  }
}

Lineup CompiledModel::local_lineup(const Compilation& compiled) const {
  Lineup lineup = choose_backends(for_this_machine(options_), Purpose::Build);
  // Kernels are looked up again, since the one for the other device may suit this machine.
  lineup.functions = compiled.functions;
  lineup.own_calls = lineup_.own_calls;
  std::erase_if(lineup.functions,
                [](const auto& entry) { return entry.second->backend == functions::kCustom; });
  return lineup;
}

std::shared_ptr<const Compilation> CompiledModel::runnable() {
  for (const auto& other : alternatives_) other->runnable();
  if (with_defaults_) with_defaults_->runnable();
  // Threads that get here together each compile, since a driver must not be called under a lock.
  while (true) {
    std::unique_lock lock(mutex_);
    if (runnable_) return runnable_;
    const std::shared_ptr<const Generation> base = generation_;
    lock.unlock();
    const auto compiled = std::make_shared<const Compilation>(
        compile_fastest(base->graph, for_this_machine(options_), local_lineup(*base->compiled)));
    const std::scoped_lock again(mutex_);
    if (runnable_ || generation_ != base) continue;
    runnable_ = compiled;
    latest_->exchange(compiled->plan);
    log(LogLevel::Warning, "this program was built for {}, which is not here, so it runs on {}",
        options_.target, compiled->placement.device);
  }
}

Executor::Settings CompiledModel::executor_settings(std::optional<Stream> stream) const {
  std::vector<std::shared_ptr<const Plan>> alternatives;
  alternatives.reserve(alternatives_.size());
  for (const auto& other : alternatives_) alternatives.push_back(other->running_plan());
  return {.stream = stream,
          .threads = options_.threads,
          .waits_for_verdict = options_.checked,
          .device = static_cast<int>(options_.device),
          .profiles = allowed_profiles(options_),
          .latest = latest_,
          .has_overflowed = Fp32Twin(options_, lineup_.functions),
          .kept_for_graphs = kept_for_graphs_,
          .seed = options_.seed,
          .stretchable = onnx::Convention::parse(convention_).stretchable,
          .alternatives = std::move(alternatives),
          .optional_inputs = optional_inputs_,
          .with_defaults = with_defaults_ ? with_defaults_->running_plan() : nullptr};
}

std::unique_ptr<Executor> CompiledModel::prepared_executor(std::optional<Stream> stream) {
  auto executor = std::make_unique<Executor>(runnable()->plan, executor_settings(stream));
  executor->prepare();
  return executor;
}

std::unique_ptr<Executor> CompiledModel::create_executor(std::optional<Stream> stream) {
  std::unique_lock lock(mutex_);
  std::unique_ptr<Executor> executor = std::move(prepared_);
  lock.unlock();
  if (!executor) return prepared_executor(stream);
  executor->switch_stream(stream);
  return executor;
}

std::shared_ptr<ExecutorPool> CompiledModel::create_pool() {
  return std::make_shared<ExecutorPool>(runnable()->plan, executor_settings(),
                                        create_executor(std::nullopt));
}

std::shared_ptr<Executor> CompiledModel::borrow_executor(std::optional<Stream> stream) {
  runnable();
  std::unique_lock lock(mutex_);
  if (!pool_) {
    pool_ =
        std::make_shared<ExecutorPool>(runnable_->plan, executor_settings(), std::move(prepared_));
  }
  const std::shared_ptr<ExecutorPool> pool = pool_;
  lock.unlock();
  return pool->borrow(stream);
}

}  // namespace offramp

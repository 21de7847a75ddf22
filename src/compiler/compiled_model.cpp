#include "compiler/compiled_model.h"

#include <array>

#include "backends/rebuilding.h"
#include "compiler/cached_compiler.h"
#include "compiler/contest.h"
#include "compiler/extensions.h"
#include "compiler/lineups.h"
#include "compiler/options.h"
#include "compiler/plan_files.h"
#include "compiler/profiles.h"
#include "compiler/tensorrt_settings.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "support/files.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace offramp {

CompiledModel::CompiledModel(Graph optimized, Options options, const Lineup& lineup,
                             const Artifacts& saved, std::string convention, PrecisionNotes notes)
    : graph_(std::move(optimized)),
      options_(std::move(options)),
      convention_(std::move(convention)),
      notes_(std::move(notes)),
      compiled_(
          std::make_shared<const Compilation>(compile_fastest(graph_, options_, lineup, saved))) {
  if (targets_this_machine(options_) || !compiled_->plan->uses_gpu()) runnable_ = compiled_;
  options_.samples = {};
}

CompiledModel::CompiledModel(Compilation wrapped, Options options)
    : graph_(parse_graph(print_graph(*wrapped.plan->graph, operators()), operators())),
      options_(std::move(options)),
      compiled_(std::make_shared<const Compilation>(std::move(wrapped))),
      runnable_(compiled_) {}

Report CompiledModel::report_of(const Compilation& compiled) const {
  Report report = compiled.report();
  notes_.add_to(report, options_);
  report.from_cache = is_from_cache_;
  return report;
}

std::shared_ptr<CompiledModel> CompiledModel::compile(const ModelSource& source,
                                                      const Options& options,
                                                      functions::Functions functions) {
  const Progress progress("compiling");
  validate(options);
  const ThreadLimit threads(options.threads);
  const Lineup lineup = lineup_for_compiling(options, std::move(functions));
  auto model = CachedCompiler(options, lineup).compile(source);
  expect_tensorrt_for(options, model->report());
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
  expect_tensorrt_for(options, model->report());
  return model;
}

Report CompiledModel::explain(const ModelSource& source, const Options& options,
                              functions::Functions functions) {
  Graph imported = import_model(source, options, find_extension);
  const ThreadLimit threads(options.threads);
  Lineup lineup = choose_backends(options, Purpose::Explain);
  lineup.functions = std::move(functions);
  auto [graph, notes] = prepare(std::move(imported), options, lineup);
  Report report = explain_graph(graph, options, untimed_lineup(graph, options, lineup));
  expect_tensorrt_for(options, report);
  notes.add_to(report, options);
  if (!report.regions.empty()) report.contenders = contenders_in(lineup, options);
  return report;
}

std::shared_ptr<CompiledModel> CompiledModel::load(const std::filesystem::path& path,
                                                   const Options& given) {
  const Progress progress("loading");
  validate(for_loading({}, given));
  const ThreadLimit threads(given.threads);
  const Bytes contents = map_file(path);
  const Loading loading(!given.no_rebuild);
  ProgramFile file;
  Graph graph;
  Options options;
  try {
    if (is_plan(path, contents.view())) {
      return std::make_shared<CompiledModel>(wrap_plan(contents, {}, given), given);
    }
    file = parse_program_file(contents);
    if (const std::vector<Bytes>* blobs = find_wrapped_plan(file.artifacts)) {
      return std::make_shared<CompiledModel>(wrap_plan(blobs->at(1), blobs->at(2), given), given);
    }
    graph = parse_graph(file.graph.view(), operators(), file.constants);
    options = for_loading(parse_options(file.options), given);
    validate(options);
  } catch (const Error& error) {
    fail("cannot load {}: {}", in_quotes(path.string()), error.what());
  }
  const Lineup lineup = lineup_for_loading(options, file.artifacts, path);
  return std::make_shared<CompiledModel>(std::move(graph), options, lineup, file.artifacts,
                                         file.convention, PrecisionNotes::read(file.artifacts));
}

ProgramFile CompiledModel::to_file(bool with_graph) const {
  ProgramFile file = {.options = saved_options(options_),
                      .artifacts = compiled_->artifacts(),
                      .convention = convention_};
  notes_.write(file.artifacts);
  if (with_graph) file.graph = Bytes(print_graph(graph_, operators(), {.blobs = &file.constants}));
  return file;
}

void CompiledModel::save(const std::filesystem::path& path) const {
  for (const auto& [name, function] : compiled_->functions) {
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
    plan = plan_of(*compiled_, options_);
  } catch (const Error& error) {
    fail("the program is no single TensorRT plan: {}", error.what());
  }
  write_file(path, std::array{plan.view()});
  if (needs_strict_fp32(plan)) {
    log(LogLevel::Warning, "TensorRT for RTX runs this plan only with NVIDIA_TF32_OVERRIDE=0 set");
  }
}

std::shared_ptr<const Compilation> CompiledModel::runnable() {
  {
    const std::scoped_lock lock(mutex_);
    if (runnable_) return runnable_;
  }
  // Threads that get here together each compile, since a driver must not be called under a lock.
  const Options here = for_this_machine(options_);
  Lineup lineup = choose_backends(here, Purpose::Build);
  // Kernels are looked up again, since the one for the other device may suit this machine.
  lineup.functions = compiled_->functions;
  std::erase_if(lineup.functions,
                [](const auto& entry) { return entry.second->backend == functions::kCustom; });
  const auto compiled = std::make_shared<const Compilation>(compile_fastest(graph_, here, lineup));
  const std::scoped_lock lock(mutex_);
  if (!runnable_) {
    runnable_ = compiled;
    log(LogLevel::Warning, "this program was built for {}, which is not here, so it runs on {}",
        options_.target, compiled->placement.device);
  }
  return runnable_;
}

Executor::Settings CompiledModel::executor_settings(std::optional<Stream> stream) const {
  return {.stream = stream,
          .threads = options_.threads,
          .device = static_cast<int>(options_.device),
          .profiles = allowed_profiles(options_)};
}

std::unique_ptr<Executor> CompiledModel::create_executor(std::optional<Stream> stream) {
  return std::make_unique<Executor>(runnable()->plan, executor_settings(stream));
}

std::shared_ptr<Executor> CompiledModel::borrow_executor(std::optional<Stream> stream) {
  const std::shared_ptr<const Plan> plan = runnable()->plan;
  std::unique_lock lock(mutex_);
  if (!pool_) pool_ = std::make_shared<ExecutorPool>(plan, executor_settings());
  const std::shared_ptr<ExecutorPool> pool = pool_;
  lock.unlock();
  return pool->borrow(stream);
}

}  // namespace offramp

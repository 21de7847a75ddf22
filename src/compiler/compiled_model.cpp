#include "compiler/compiled_model.h"

#include <algorithm>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/options.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "passes/passes.h"
#include "support/files.h"
#include "support/log.h"
#include "support/parallel.h"

namespace offramp {
namespace {

const Report::Unavailable* find_unavailable(const Lineup& lineup, std::string_view backend) {
  const auto found = std::ranges::find(lineup.unavailable, backend, &Report::Unavailable::backend);
  return found == lineup.unavailable.end() ? nullptr : &*found;
}

/// Running on the CPU is expected where there is no GPU, and worth a warning elsewhere.
void warn_of_missing(const Lineup& lineup, const Options& options) {
  for (const auto& [backend, reason] : lineup.unavailable) {
    const bool was_named = std::ranges::count(options.backends, backend) > 0;
    const bool leaves_gpu_idle = backend == tensorrt::kName && find_gpu() != nullptr;
    log(was_named || leaves_gpu_idle ? LogLevel::Warning : LogLevel::Info, "{} is unavailable: {}",
        backend, reason);
  }
}

Options for_this_machine(Options options) {
  options.target.clear();
  options.require_full = false;
  return options;
}

}  // namespace

CompiledModel::CompiledModel(Graph optimized, Options options, const Lineup& lineup,
                             const Artifacts& saved)
    : graph_(std::move(optimized)),
      options_(std::move(options)),
      compiled_(
          std::make_shared<const Compilation>(compile_graph(graph_, options_, lineup, saved))) {
  if (targets_this_machine(options_) || !compiled_->plan->uses_gpu()) runnable_ = compiled_;
}

std::shared_ptr<CompiledModel> CompiledModel::compile(Graph imported, const Options& options) {
  const ThreadLimit threads(options.threads);
  const Lineup lineup = choose_backends(options, Purpose::Build);
  if (const auto* missing = find_unavailable(lineup, tensorrt::kName);
      missing && !options.target.empty()) {
    fail("cannot build for {}: {}\n  hint: offramp doctor says how to get TensorRT", options.target,
         missing->reason);
  }
  warn_of_missing(lineup, options);
  return std::make_shared<CompiledModel>(passes::optimize(std::move(imported), options), options,
                                         lineup, Artifacts());
}

std::shared_ptr<CompiledModel> CompiledModel::load(const std::filesystem::path& path,
                                                   const Options& given) {
  validate(for_loading({}, given));
  const Bytes contents = map_file(path);
  ProgramFile file;
  Graph graph;
  Options options;
  try {
    file = parse_program_file(contents);
    graph = parse_graph(file.graph.view(), operators(), file.constants);
    options = for_loading(parse_options(file.options), given);
    validate(options);
  } catch (const Error& error) {
    fail("cannot load {}: {}", in_quotes(path.string()), error.what());
  }

  Lineup lineup = choose_backends(options, Purpose::Build);
  if (const auto* missing = find_unavailable(lineup, tensorrt::kName);
      missing && !file.artifacts.empty()) {
    log(LogLevel::Warning, "the engines in {} cannot be used, so it runs on the CPU: {}",
        in_quotes(path.string()), missing->reason);
    options = for_this_machine(options);
  } else {
    warn_of_missing(lineup, options);
  }
  // With no back ends named, it spoke of whichever came first where the file was made.
  if (options.backends.empty() && file.artifacts.empty()) options.require_full = false;
  return std::make_shared<CompiledModel>(std::move(graph), options, lineup, file.artifacts);
}

void CompiledModel::save(const std::filesystem::path& path) const {
  ProgramFile file = {.options = saved_options(options_), .artifacts = compiled_->artifacts()};
  file.graph = Bytes(print_graph(graph_, operators(), {.blobs = &file.constants}));
  write_program_file(path, file);
}

std::shared_ptr<const Compilation> CompiledModel::runnable() {
  {
    const std::scoped_lock lock(mutex_);
    if (runnable_) return runnable_;
  }
  // Threads that get here together each compile, since a driver must not be called under a lock.
  const Options here = for_this_machine(options_);
  const auto compiled = std::make_shared<const Compilation>(
      compile_graph(graph_, here, choose_backends(here, Purpose::Build)));
  const std::scoped_lock lock(mutex_);
  if (!runnable_) {
    runnable_ = compiled;
    log(LogLevel::Warning, "this program was built for {}, which is not here, so it runs on {}",
        options_.target, compiled->placement.device);
  }
  return runnable_;
}

std::unique_ptr<Executor> CompiledModel::create_executor(std::optional<Stream> stream) {
  return std::make_unique<Executor>(runnable()->plan, Executor::Settings{stream, options_.threads});
}

std::shared_ptr<Executor> CompiledModel::borrow_executor() {
  std::unique_ptr<Executor> executor;
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) {
      executor = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!executor) executor = create_executor(std::nullopt);
  return {executor.release(), [self = shared_from_this()](Executor* returned) {
            const std::scoped_lock lock(self->mutex_);
            self->idle_.emplace_back(returned);
          }};
}

}  // namespace offramp

// A refit prepares the graph again and loads what was built for the old one, so it gives what a
// compile would. A back end itself tells whether its engines and kernels still serve.

#include <utility>

#include "compiler/compiled_model.h"
#include "compiler/fastest.h"
#include "compiler/lineups.h"
#include "compiler/refit/new_weights.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace offramp {
namespace {

std::shared_ptr<const Compilation> compile_like(const Compilation& old, const Graph& graph,
                                                const Options& options, const Lineup& lineup) {
  const CompileContext context =
      options.no_rebuild ? CompileContext::for_loading(/*may_build=*/false) : CompileContext();
  Compilation compiled = compile_fastest(graph, options, lineup, old.artifacts(), context);
  if (compiled.plan->uses_gpu() && compiled.keys != old.keys) {
    log(LogLevel::Warning, "the new weights change the optimized graph, so it was compiled again");
  }
  return std::make_shared<const Compilation>(std::move(compiled));
}

}  // namespace

void CompiledModel::refit(const NamedTensors& weights) {
  require(!weights.empty(), "refit was given no weights");
  replace_blueprint([&](const Blueprint& old) { return old.with(weights); });
}

void CompiledModel::refit(const ModelSource& source) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) {
    if (const std::optional<NamedTensors> weights = read_checkpoint(*path)) return refit(*weights);
  }
  replace_blueprint([&](const Blueprint& old) { return old.with(source, options_); });
}

void CompiledModel::replace_blueprint(const std::function<Blueprint(const Blueprint&)>& change) {
  const Progress progress("refitting");
  const ThreadLimit threads(options_.threads);
  // No lock is held while compiling, so a refit that another has overtaken starts again.
  while (true) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Generation> base = generation_;
    const std::shared_ptr<const Compilation> running = runnable_;
    lock.unlock();
    if (!base->blueprint) {
      fail("the program is not refittable\n  hint: compile it with the option refittable");
    }

    Blueprint blueprint = change(*base->blueprint);
    auto [graph, notes] = prepare(blueprint.graph(), options_, lineup_, base->notes);
    blueprint.share_memory_with(graph);
    const auto next = std::make_shared<Generation>(
        Generation{std::move(graph), std::move(notes), std::move(blueprint)});
    next->compiled = compile_like(*base->compiled, next->graph, options_, lineup_);
    std::shared_ptr<const Compilation> runnable;
    if (targets_this_machine(options_) || !next->compiled->plan->uses_gpu()) {
      runnable = next->compiled;
    } else if (running) {
      runnable = compile_like(*running, next->graph, for_this_machine(options_),
                              local_lineup(*next->compiled));
    }

    std::unique_lock swapping(mutex_);
    if (generation_ != base || runnable_ != running) continue;
    generation_ = next;
    runnable_ = runnable;
    if (runnable) latest_->exchange(runnable->plan);
    const std::shared_ptr<ExecutorPool> pool = pool_;
    const std::unique_ptr<Executor> outdated = std::move(prepared_);
    swapping.unlock();
    if (pool) pool->catch_up();
    return;
  }
}

}  // namespace offramp

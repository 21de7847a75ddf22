#include "compiler/pipeline.h"

#include <algorithm>

#include "compiler/attempt.h"
#include "compiler/extensions.h"
#include "precision/mode.h"
#include "support/log.h"

namespace offramp {
namespace {

Lineup with_functions_of(const Graph& graph, Lineup lineup) {
  const Device preferred = lineup.has_gpu_backend() ? Device::Gpu : Device::Host;
  lineup.functions = find_functions(graph, lineup.functions, preferred);
  return lineup;
}

/// Without the back ends that the placement never knew, and in the order that it had them.
Lineup as_it_was(Lineup lineup, const SavedPlacement& placed) {
  std::erase_if(lineup.backends, [&, last = lineup.backends.back()](const auto& backend) {
    return backend != last && std::ranges::count(placed.backends, backend->name()) == 0;
  });
  for (const Report::Unavailable& missing : placed.unavailable) {
    if (std::ranges::count(lineup.unavailable, missing.backend, &Report::Unavailable::backend) ==
        0) {
      lineup.unavailable.push_back(missing);
    }
  }
  if (placed.first_yields && lineup.backends.size() > 1) {
    lineup.yielding = {lineup.backends[0], lineup.backends[1], "it gave way when it was compiled"};
  }
  return lineup;
}

}  // namespace

GraphCompiler::GraphCompiler(const Graph& graph, const Options& options, Settings settings)
    : graph_(graph),
      options_(options),
      settings_(std::move(settings)),
      decided_(Decisions::read(settings_.saved)) {}

const passes::CheckedGraph* GraphCompiler::checked_for(const Lineup& lineup) const {
  if (settings_.is_unchecked || lineup.own_calls) return nullptr;
  const bool is_on_gpu = lineup.has_gpu_backend();
  const std::scoped_lock lock(mutex_);
  if (!checked_.contains(is_on_gpu)) {
    const bool is_lowered = precision::find_mode(options_.precision).floats != DType::Float32;
    checked_.emplace(is_on_gpu,
                     passes::add_checks(graph_, {is_on_gpu, is_lowered ? options_.precision : ""}));
  }
  const std::optional<passes::CheckedGraph>& checked = checked_.at(is_on_gpu);
  return checked ? &*checked : nullptr;
}

Report GraphCompiler::explain(Lineup lineup) const {
  lineup = with_functions_of(graph_, std::move(lineup));
  return Attempt(*this, checked_for(lineup), lineup, {}).explain();
}

Compilation GraphCompiler::compile(Lineup lineup, const Guidance& guidance) const {
  lineup = with_functions_of(graph_, std::move(lineup));
  while (true) {
    try {
      return Attempt(*this, checked_for(lineup), lineup, guidance).compile();
    } catch (const Attempt::Dropout& dropout) {
      // Without its favourite, a candidate would only be the other one again.
      if (guidance.is_tentative && dropout.backend == lineup.yielding.rival.get()) {
        throw Unavailable(dropout.reason);
      }
      if (!context().may_build()) {
        context().announce_rebuild(fmt::format("going on without {}", dropout.backend->name()),
                                   dropout.reason);
      }
      log(guidance.is_tentative ? LogLevel::Info : LogLevel::Warning, "{} is unavailable: {}",
          dropout.backend->name(), dropout.reason);
      lineup.drop(*dropout.backend, dropout.reason);
    }
  }
}

std::optional<Compilation> GraphCompiler::repeat(Lineup lineup) const {
  const SavedPlacement& placed = decided_.placement;
  if (placed.lowering.empty() || placed.capability != lineup.capability) return std::nullopt;
  lineup = with_functions_of(graph_, as_it_was(std::move(lineup), placed));
  std::optional<Compilation> compiled =
      Attempt(*this, checked_for(lineup), lineup, {}).repeat(placed);
  if (compiled) compiled->decisions = decided_;
  return compiled;
}

Compilation compile_graph(const Graph& graph, const Options& options, Lineup lineup,
                          const Artifacts& saved, const Guidance& guidance) {
  return GraphCompiler(graph, options, {saved}).compile(std::move(lineup), guidance);
}

}  // namespace offramp

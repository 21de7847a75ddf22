#include "compiler/attempt.h"

#include <algorithm>

#include "backends/state/state.h"
#include "compiler/dumps.h"
#include "ops/control.h"
#include "partition/forced.h"
#include "partition/hide_checks.h"
#include "partition/layouts.h"
#include "partition/lower.h"
#include "partition/quantized.h"
#include "partition/report.h"
#include "passes/in_place/in_place.h"
#include "support/log.h"

namespace offramp {
namespace {

/// The functions come after even `reference`, so that they are asked only about opaque nodes.
Backends candidates_in(const Lineup& lineup, const Graph& graph) {
  Backends all = lineup.backends;
  std::ranges::copy(functions::backends(lineup.functions, lineup.device), std::back_inserter(all));
  if (passes::may_write_in_place(graph)) {
    all.push_back(
        state::backend(lineup.has_gpu_backend() ? Device::Gpu : Device::Host, lineup.device));
  }
  return all;
}

/// Such as "tensorrt: conv1 to fc".
std::string name_of(const Backend& backend, std::span<const Node* const> nodes) {
  const auto name = [](const Node* node) {
    return node->source->name.empty() ? node->op.label() : node->source->name;
  };
  if (nodes.size() == 1) return fmt::format("{}: {}", backend.name(), name(nodes[0]));
  return fmt::format("{}: {} to {}", backend.name(), name(nodes.front()), name(nodes.back()));
}

}  // namespace

Attempt::Attempt(const GraphCompiler& compiler, const passes::CheckedGraph* checked,
                 const Lineup& lineup, const Guidance& guidance)
    : compiler_(compiler),
      options_(compiler.options()),
      subject_(checked != nullptr ? checked->graph : compiler.graph()),
      faults_(checked != nullptr ? checked->faults : Plan::Faults()),
      lineup_(lineup),
      candidates_(candidates_in(lineup, subject_)),
      guidance_(guidance) {}

Report Attempt::explain() && {
  place(with_state_in_place());
  warn_of_unmatched_fallbacks(compiler_.graph(), graph(), options_);
  const std::vector<Region> regions = placement_->form_regions();
  dump_placement(*placement_, regions, options_);
  return without_empty_regions(checked_report(regions));
}

Compilation Attempt::compile() && {
  if (guidance_.earlier != nullptr) {
    resume(*guidance_.earlier);
  } else {
    place(with_state_in_place());
    repeat_remedies();
  }
  if (!guidance_.moves.empty()) move_regions();

  const Guard blaming = [this](const Region& region, const Extractor& extractor, const auto& work) {
    try {
      try {
        work();
      } catch (const BuildError& error) {
        find_culprits_in(region, extractor, error);
      }
    } catch (const Unavailable& error) {
      throw Dropout{candidates_[region.backend].get(), error.what()};
    }
  };
  while (true) {
    if (std::optional<Compilation> result = build_regions(blaming)) return std::move(*result);
    recover();
  }
}

std::optional<Compilation> Attempt::repeat(const SavedPlacement& placed) && {
  if (!seat(Lowered::like(placed.lowering, with_state_in_place(), options_), placed))
    return std::nullopt;
  try {
    return build_regions([](const Region&, const Extractor&, const auto& work) { work(); });
  } catch (const BuildError&) {
    return std::nullopt;
  } catch (const Unavailable&) {
    return std::nullopt;
  }
}

Graph Attempt::with_state_in_place() const {
  using enum passes::StateHome;
  const auto& first = lineup_.backends[0];
  const Backend& leader = first == lineup_.yielding.backend ? *lineup_.yielding.rival : *first;
  const passes::StateHome on_gpu = leader.builds_engines() ? Engines : Kernels;
  return passes::write_state_in_place(subject_, lineup_.has_gpu_backend() ? on_gpu : Host);
}

void Attempt::place(const Graph& graph, Lowered::Choices earlier) {
  const passes::Choice wanted = wanted_in_parts(lineup_.backends, options_, lineup_.yielding);
  lowered_ = Lowered::by(wanted, graph, options_, std::move(earlier));
  placement_.emplace(*lowered_->graph(), candidates_, options_, lineup_.yielding);
}

/// Returns whether the placement is one of this graph, and each back end still takes its nodes.
bool Attempt::seat(Lowered lowered, const SavedPlacement& placed) {
  if (lowered.key() != placed.graph) return false;
  lowered_ = std::move(lowered);
  const auto& nodes = graph().nodes();
  std::vector<Placement::Seat> seats;
  for (const SavedPlacement::Run& run : placed.runs) {
    if (run.nodes > nodes.size() - seats.size()) return false;
    for (std::size_t count = 0; count < run.nodes; ++count) {
      const auto taker = std::ranges::find_if(candidates_, [&](const auto& backend) {
        return backend->name() == run.backend && backend->supports(nodes[seats.size()]);
      });
      if (taker == candidates_.end()) return false;
      seats.push_back({static_cast<std::size_t>(taker - candidates_.begin()), run.reason});
    }
  }
  if (seats.size() != nodes.size()) return false;
  placement_.emplace(graph(), candidates_, options_, lineup_.yielding, seats);
  return true;
}

void Attempt::resume(const Compilation& earlier) {
  const SavedPlacement& placed = earlier.decisions.placement;
  require(seat({earlier.plan->graph, placed.lowering}, placed), "a back end has dropped out");
  for (const auto& [key, remedies] : earlier.decisions.remedies) {
    remedies_key_ = key;
    remedies_ = remedies;
  }
  if (remedies_.empty()) repeat_remedies();
  for (std::size_t index = 0; index < earlier.regions.size(); ++index) {
    const CompiledRegion& region = earlier.regions[index];
    if (region.device == Device::Gpu)
      active_.insert(built_[earlier.keys[index]] = region.executable);
  }
}

void Attempt::repeat_remedies() {
  remedies_key_ = fmt::format("{}/{}/{}", candidates_[0]->name(), lineup_.gpu, lowered_->key());
  const auto known = compiler_.decided().remedies.find(remedies_key_);
  if (known == compiler_.decided().remedies.end()) return;
  for (const Remedy& remedy : known->second) apply(remedy);
}

void Attempt::move_regions() {
  for (const Region& region : placement_->form_regions()) {
    const auto move = guidance_.moves.find(key_of(*candidates_[region.backend], region.nodes));
    if (move == guidance_.moves.end()) continue;
    for (const Node* node : region.nodes) placement_->refuse(*node, move->second);
  }
}

void Attempt::apply(const Remedy& remedy) {
  remedies_.push_back(remedy);
  const auto node_at = [&](std::size_t position) {
    require(position < graph().nodes().size(), "the list of failed builds is of another graph");
    return &graph().nodes()[position];
  };
  if (remedy.decomposed.empty()) return placement_->refuse(*node_at(remedy.refused), remedy.reason);
  std::set<const Node*> chosen;
  std::ranges::transform(remedy.decomposed, std::inserter(chosen, chosen.end()), node_at);
  const auto is_chosen = [&](const Node& node, const Symbols&) { return chosen.contains(&node); };
  const Lowered in_parts = Lowered::by(is_chosen, graph(), options_, lowered_->choices());
  place(*in_parts.graph(), in_parts.choices());
}

/// The parts of a composite may build where it does not, as a convolution does in floats and not
/// between Q/DQ. So a node falls back only once no composite is left around it.
void Attempt::recover() {
  const std::vector<Culprit> culprits = std::exchange(culprits_, {});
  std::set<std::size_t> composites;
  for (const Culprit& culprit : culprits) {
    if (culprit.node->op.is_composite()) composites.insert(culprit.node->number);
    for (const Value* input : culprit.node->inputs) {
      const Node* source = input->producer;
      if (source && source->op.is_composite()) composites.insert(source->number);
    }
  }
  if (!composites.empty()) {
    log(LogLevel::Info, "trying again with {} in parts", counted(composites.size(), "composite"));
    return apply({.decomposed = {composites.begin(), composites.end()},
                  .reason = "the build failed: " + culprits[0].message});
  }
  for (const auto& [node, message] : culprits) {
    log(guidance_.is_tentative ? LogLevel::Info : LogLevel::Warning,
        "{} failed to build {}, which falls back: {}",
        candidates_[placement_->backend_of(*node)]->name(), node->source, message);
    apply({.refused = node->number, .reason = "the build failed: " + message});
  }
}

/// All work on a region goes through `guard`. Nothing if that has found culprits.
std::optional<Compilation> Attempt::build_regions(const Guard& guard) {
  const std::vector<Region> regions = placement_->form_regions();
  Compilation result;
  result.placement = checked_report(regions);
  const Extractor extractor(graph(), choose_layouts(*placement_));
  for (const Region& region : regions) {
    guard(region, extractor, [&] { add_region(region, extractor, result); });
  }
  if (!culprits_.empty()) return std::nullopt;

  // Only now, so that all the work for the CPU is done before the GPU is waited for.
  for (std::size_t index = 0; index < regions.size(); ++index) {
    const std::shared_ptr<Executable>& executable = result.regions[index].executable;
    if (active_.contains(executable)) continue;
    guard(regions[index], extractor, [&] {
      activate(*executable);
      active_.insert(executable);
    });
  }
  if (!culprits_.empty()) return std::nullopt;

  result.functions = lineup_.functions;
  result.plan = std::make_shared<const Plan>(lowered_->graph(), result.regions, faults_);
  result.decisions.placement = saved_placement();
  if (!remedies_.empty()) result.decisions.remedies[remedies_key_] = remedies_;
  return result;
}

void Attempt::find_culprits_in(const Region& region, const Extractor& extractor,
                               const BuildError& error) {
  const Backend& backend = *candidates_[region.backend];
  const std::string key = key_of(backend, region.nodes);
  if (compiler_.context().is_loading() && compiler_.saved().contains(key)) {
    compiler_.context().announce_rebuild(fmt::format("replacing a region on {}", backend.name()),
                                         error.what());
  }
  built_.erase(key);
  log(LogLevel::Info, "{} failed on {}; looking for the cause", backend.name(),
      counted(region.nodes.size(), "node"));
  const auto try_build = [&](Nodes nodes) {
    const Extract part = extractor.extract(nodes);
    if (!part.outputs.empty()) activate(*build(backend, part, key_of(backend, nodes)));
  };
  std::ranges::move(find_culprits(region.nodes, error.what(), try_build),
                    std::back_inserter(culprits_));
}

std::string Attempt::key_of(const Backend& backend, Nodes nodes) const {
  return region_key(backend.name(), lowered_->key_of(nodes));
}

std::shared_ptr<Executable> Attempt::build(const Backend& backend, const Extract& part,
                                           const std::string& key) {
  // An engine outlives changes to the regions around it. Host regions are cheap to redo.
  if (const auto built = built_.find(key); built != built_.end()) return built->second;
  const Artifacts& saved = compiler_.saved();
  CompileContext context = compiler_.context();
  context.is_rehearsal = guidance_.is_rehearsal;
  if (saved.contains(key)) return backend.load(part.graph, saved.at(key), context);
  if (context.is_loading() && is_gpu_backend(backend.name())) {
    context.announce_rebuild(fmt::format("building on {}", backend.name()),
                             builders_of(saved).contains(std::string(backend.name()))
                                 ? "the file holds other regions than those that are formed here"
                                 : "the file holds nothing that it built");
  }
  return backend.compile(part.graph, context);
}

void Attempt::activate(Executable& executable) const {
  if (!targets_this_machine(options_)) return;
  if (guidance_.before_activating) guidance_.before_activating();
  executable.activate();
}

void Attempt::add_region(const Region& region, const Extractor& extractor, Compilation& result) {
  const Backend& backend = *candidates_[region.backend];
  const bool is_on_gpu = backend.device() == Device::Gpu;
  const std::string key = key_of(backend, region.nodes);
  const Extract part = extractor.extract(region.nodes);
  const std::shared_ptr<Executable> executable = build(backend, part, key);
  if (is_on_gpu) built_[key] = executable;
  const bool calls_out = is_on_gpu && region.nodes[0]->op.as<ops::Opaque>() != nullptr;
  result.regions.push_back({part, backend.device(), executable, name_of(backend, region.nodes),
                            region.waits || calls_out});
  result.keys.push_back(key);
}

/// The report, once it is known to satisfy `require_full`.
Report Attempt::checked_report(const std::vector<Region>& regions) const {
  Report report = make_report(*placement_, regions);
  report.device = lineup_.has_gpu_backend() ? lineup_.gpu : "the CPU";
  report.unavailable = lineup_.unavailable;
  report.quantized = list_quantized(compiler_.graph(), *placement_);
  // Functions of one kind are two back ends if they run on both devices.
  report.backends.erase(std::ranges::unique(report.backends).begin(), report.backends.end());
  for (std::size_t index = 0; index < report.nodes.size(); ++index) {
    if (const auto* op = graph().nodes()[index].op.as<ops::Opaque>()) {
      report.nodes[index].reason = lineup_.functions.at(op->function)->reason;
    }
  }

  hide_checks(report, *placement_);

  // A back end that the user named is the first one, whether or not it works here.
  std::string skipped;
  for (const std::string& name : options_.backends) {
    const auto missing =
        std::ranges::find(lineup_.unavailable, name, &Report::Unavailable::backend);
    if (missing == lineup_.unavailable.end()) break;
    require(!options_.require_full, "require_full is set, but {} is unavailable: {}", name,
            missing->reason);
    skipped += fmt::format("{}{}: {}", skipped.empty() ? "" : "; ", name, missing->reason);
  }
  for (Report::Node& node : report.nodes) {
    node.reason = skipped + (skipped.empty() || node.reason.empty() ? "" : "; ") + node.reason;
  }
  if (options_.require_full) expect_all_on_first(report);
  return report;
}

SavedPlacement Attempt::saved_placement() const {
  SavedPlacement placed = {.capability = lineup_.capability,
                           .unavailable = lineup_.unavailable,
                           .first_yields = lineup_.yielding.backend == lineup_.backends[0],
                           .lowering = lowered_->choices(),
                           .graph = lowered_->key()};
  for (const auto& backend : lineup_.backends) placed.backends.emplace_back(backend->name());
  for (const Node& node : graph().nodes()) {
    const std::string_view backend = candidates_[placement_->backend_of(node)]->name();
    const std::string& reason = placement_->reason_for(node);
    if (placed.runs.empty() || placed.runs.back().backend != backend ||
        placed.runs.back().reason != reason) {
      placed.runs.push_back({0, std::string(backend), reason});
    }
    ++placed.runs.back().nodes;
  }
  return placed;
}

}  // namespace offramp

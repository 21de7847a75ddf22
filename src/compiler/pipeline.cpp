#include "compiler/pipeline.h"

#include <algorithm>

#include "compiler/dumps.h"
#include "compiler/extensions.h"
#include "ops/control.h"
#include "partition/bisect.h"
#include "partition/forced.h"
#include "partition/hide_checks.h"
#include "partition/layouts.h"
#include "partition/lower.h"
#include "partition/quantized.h"
#include "partition/report.h"
#include "passes/checks.h"
#include "passes/passes.h"
#include "precision/mode.h"
#include "support/json.h"
#include "support/log.h"
#include "support/nesting.h"

namespace offramp {
namespace {

using Nodes = std::span<const Node* const>;

Lineup with_functions_of(const Graph& graph, Lineup lineup) {
  const Device preferred = lineup.has_gpu_backend() ? Device::Gpu : Device::Host;
  lineup.functions = find_functions(graph, lineup.functions, preferred);
  return lineup;
}

/// The functions come after even `reference`, so that they are asked only about opaque nodes.
Backends candidates_in(const Lineup& lineup) {
  Backends all = lineup.backends;
  std::ranges::copy(functions::backends(lineup.functions, lineup.device), std::back_inserter(all));
  return all;
}

std::optional<passes::CheckedGraph> with_checks(const Graph& graph, const Options& options,
                                                const Lineup& lineup) {
  const bool is_lowered = precision::find_mode(options.precision).floats != DType::Float32;
  return passes::add_checks(graph, {lineup.has_gpu_backend(), is_lowered ? options.precision : ""});
}

/// The report, once it is known to satisfy `require_full`.
Report checked_report(const Graph& whole, const Placement& placement,
                      const std::vector<Region>& regions, const Options& options,
                      const Lineup& lineup) {
  Report report = make_report(placement, regions);
  report.device = lineup.has_gpu_backend() ? lineup.gpu : "the CPU";
  report.unavailable = lineup.unavailable;
  report.quantized = list_quantized(whole, placement);
  // Functions of one kind are two back ends if they run on both devices.
  report.backends.erase(std::ranges::unique(report.backends).begin(), report.backends.end());
  for (std::size_t index = 0; index < report.nodes.size(); ++index) {
    if (const auto* op = placement.graph().nodes()[index].op.as<ops::Opaque>()) {
      report.nodes[index].reason = lineup.functions.at(op->function)->reason;
    }
  }

  hide_checks(report, placement);

  // A back end that the user named is the first one, whether or not it works here.
  std::string skipped;
  for (const std::string& name : options.backends) {
    const auto missing = std::ranges::find(lineup.unavailable, name, &Report::Unavailable::backend);
    if (missing == lineup.unavailable.end()) break;
    require(!options.require_full, "require_full is set, but {} is unavailable: {}", name,
            missing->reason);
    skipped += fmt::format("{}{}: {}", skipped.empty() ? "" : "; ", name, missing->reason);
  }
  for (Report::Node& node : report.nodes) {
    node.reason = skipped + (skipped.empty() || node.reason.empty() ? "" : "; ") + node.reason;
  }
  if (options.require_full) expect_all_on_first(report);
  return report;
}

/// Such as "tensorrt: conv1 to fc".
std::string name_of(const Backend& backend, Nodes nodes) {
  const auto name = [](const Node* node) {
    return node->source->name.empty() ? node->op.label() : node->source->name;
  };
  if (nodes.size() == 1) return fmt::format("{}: {}", backend.name(), name(nodes[0]));
  return fmt::format("{}: {} to {}", backend.name(), name(nodes.front()), name(nodes.back()));
}

LogLevel trouble_level(const Guidance& guidance) {
  return guidance.is_tentative ? LogLevel::Info : LogLevel::Warning;
}

/// Compiles a graph on one line-up of back ends.
class Attempt {
 public:
  /// Thrown when a back end turns out not to work here.
  struct Dropout {
    const Backend* backend;
    std::string reason;
  };

  Attempt(const Graph& graph, const Options& options, const Lineup& lineup, const Artifacts& saved,
          const Guidance& guidance)
      : whole_(graph),
        options_(options),
        lineup_(lineup),
        candidates_(candidates_in(lineup)),
        saved_(saved),
        guidance_(guidance) {
    std::optional<passes::CheckedGraph> checked =
        guidance.is_unchecked ? std::nullopt : with_checks(graph, options, lineup);
    if (checked) faults_ = std::move(checked->faults);
    place(lower_for(checked ? checked->graph : graph, lineup.backends, options));
    if (!guidance.is_tentative) warn_of_unmatched_fallbacks(graph, *graph_, options);
    failures_key_ =
        fmt::format("failures/{}/{}/{}", lineup.backends[0]->name(), lineup.gpu, graph_key_);
  }

  Compilation run() && {
    repeat_failures(guidance_.earlier != nullptr ? guidance_.earlier->decisions : saved_);
    if (guidance_.earlier != nullptr) adopt_regions(*guidance_.earlier);
    if (!guidance_.moves.empty()) move_regions();
    while (true) {
      const std::vector<Region> regions = placement_->form_regions();
      Compilation result;
      result.placement = checked_report(whole_, *placement_, regions, options_, lineup_);
      const Extractor extractor(*graph_, choose_layouts(*placement_));
      std::vector<Culprit> culprits;
      for (const Region& region : regions) {
        with_blame(region, extractor, culprits, [&] { add_region(region, extractor, result); });
      }
      // Only now, so that all the work for the CPU is done before the GPU is waited for.
      if (culprits.empty()) activate_all(regions, extractor, result, culprits);
      if (!culprits.empty()) {
        recover_from(culprits);
        continue;
      }

      result.functions = lineup_.functions;
      result.plan = std::make_shared<const Plan>(graph_, result.regions, faults_);
      if (!failures_.empty()) result.decisions[failures_key_] = {Bytes(dump(failures_))};
      return result;
    }
  }

 private:
  void place(Graph lowered) {
    graph_ = std::make_shared<const Graph>(std::move(lowered));
    placement_ = std::make_unique<Placement>(*graph_, candidates_, options_);
    positions_.clear();
    std::string outline;
    for (const Node& node : graph_->nodes()) {
      positions_.emplace(&node, positions_.size());
      outline += to_text(node.op) + '\n';
    }
    graph_key_ = fmt::format("{:016x}", hash_bytes(outline));
  }

  std::string region_key(const Backend& backend, Nodes nodes) const {
    std::string members = graph_key_;
    for (const Node* node : nodes) members += fmt::format(" {}", positions_.at(node));
    return fmt::format("region/{}/{:016x}", backend.name(), hash_bytes(members));
  }

  /// Takes one entry of the list of failures: {"node", "reason"}, or {"decompose": nodes}.
  void apply(const Json& failure) {
    failures_.push_back(failure);
    if (!failure.contains("decompose")) {
      return placement_->refuse(graph_->nodes().at(failure.at("node")), failure.at("reason"));
    }
    std::set<const Node*> chosen;
    for (const Json& position : failure["decompose"]) chosen.insert(&graph_->nodes().at(position));
    const auto is_chosen = [&](const Node& node, const Symbols&) { return chosen.contains(&node); };
    place(lower_for(passes::decompose(*graph_, is_chosen), lineup_.backends, options_));
  }

  /// The parts of a composite may build where it does not, as a convolution does in floats and
  /// not between Q/DQ. So a node falls back only once no composite is left around it.
  void recover_from(const std::vector<Culprit>& culprits) {
    std::set<std::size_t> composites;
    for (const Culprit& culprit : culprits) {
      if (culprit.node->op.is_composite()) composites.insert(positions_.at(culprit.node));
      for (const Value* input : culprit.node->inputs) {
        const Node* source = input->producer;
        if (source && source->op.is_composite()) composites.insert(positions_.at(source));
      }
    }
    if (!composites.empty()) {
      log(LogLevel::Info, "trying again with {} in parts", counted(composites.size(), "composite"));
      return apply({{"decompose", composites}});
    }
    for (const auto& [node, message] : culprits) {
      log(trouble_level(guidance_), "{} failed to build {}, which falls back: {}",
          candidates_[placement_->backend_of(*node)]->name(), node->source, message);
      apply({{"node", positions_.at(node)}, {"reason", "the build failed: " + message}});
    }
  }

  void repeat_failures(const Artifacts& known) {
    if (!known.contains(failures_key_)) return;
    try {
      const Json failures = Json::parse(shallow_json(known.at(failures_key_).at(0).view()));
      for (const Json& failure : failures) apply(failure);
    } catch (const std::exception& error) {
      fail("the list of failed builds cannot be read: {}", error.what());
    }
  }

  void adopt_regions(const Compilation& earlier) {
    for (std::size_t index = 0; index < earlier.regions.size(); ++index) {
      const CompiledRegion& region = earlier.regions[index];
      if (region.device == Device::Gpu)
        active_.insert(built_[earlier.keys[index]] = region.executable);
    }
  }

  void move_regions() {
    for (const Region& region : placement_->form_regions()) {
      const auto move =
          guidance_.moves.find(region_key(*candidates_[region.backend], region.nodes));
      if (move == guidance_.moves.end()) continue;
      for (const Node* node : region.nodes) placement_->refuse(*node, move->second);
    }
  }

  std::shared_ptr<Executable> build(const Backend& backend, const Extract& part,
                                    const std::string& key) {
    // An engine outlives changes to the regions around it. Host regions are cheap to redo.
    if (const auto built = built_.find(key); built != built_.end()) return built->second;
    if (saved_.contains(key)) return backend.load(part.graph, saved_.at(key), guidance_.context);
    if (guidance_.context.is_loading() && is_gpu_backend(backend.name())) {
      guidance_.context.announce_rebuild(
          fmt::format("building on {}", backend.name()),
          has_regions_of(saved_, backend.name())
              ? "the file holds other regions than those that are formed here"
              : "the file holds nothing that it built");
    }
    return backend.compile(part.graph, guidance_.context);
  }

  void activate(Executable& executable) const {
    if (!targets_this_machine(options_)) return;
    if (guidance_.before_activating) guidance_.before_activating();
    executable.activate();
  }

  void add_region(const Region& region, const Extractor& extractor, Compilation& result) {
    const Backend& backend = *candidates_[region.backend];
    const bool is_on_gpu = backend.device() == Device::Gpu;
    const std::string key = region_key(backend, region.nodes);
    const Extract part = extractor.extract(region.nodes);
    const std::shared_ptr<Executable> executable = build(backend, part, key);
    if (is_on_gpu) built_[key] = executable;
    const bool calls_out = is_on_gpu && region.nodes[0]->op.as<ops::Opaque>() != nullptr;
    result.regions.push_back({part, backend.device(), executable, name_of(backend, region.nodes),
                              region.waits || calls_out});
    result.keys.push_back(key);
  }

  void activate_all(const std::vector<Region>& regions, const Extractor& extractor,
                    const Compilation& result, std::vector<Culprit>& culprits) {
    for (std::size_t index = 0; index < regions.size(); ++index) {
      const std::shared_ptr<Executable>& executable = result.regions[index].executable;
      if (active_.contains(executable)) continue;
      with_blame(regions[index], extractor, culprits, [&] {
        activate(*executable);
        active_.insert(executable);
      });
    }
  }

  /// Does work on a region. If that fails to build, adds the nodes to blame to `culprits`.
  void with_blame(const Region& region, const Extractor& extractor, std::vector<Culprit>& culprits,
                  const std::function<void()>& work) {
    const Backend& backend = *candidates_[region.backend];
    const auto try_build = [&](Nodes nodes) {
      const Extract part = extractor.extract(nodes);
      if (!part.outputs.empty()) activate(*build(backend, part, region_key(backend, nodes)));
    };
    try {
      try {
        work();
      } catch (const BuildError& error) {
        if (guidance_.context.is_loading() && saved_.contains(region_key(backend, region.nodes))) {
          guidance_.context.announce_rebuild(
              fmt::format("replacing a region on {}", backend.name()), error.what());
        }
        built_.erase(region_key(backend, region.nodes));
        log(LogLevel::Info, "{} failed on {}; looking for the cause", backend.name(),
            counted(region.nodes.size(), "node"));
        std::ranges::move(find_culprits(region.nodes, error.what(), try_build),
                          std::back_inserter(culprits));
      }
    } catch (const Unavailable& error) {
      throw Dropout{&backend, error.what()};
    }
  }

  const Graph& whole_;
  const Options& options_;
  const Lineup& lineup_;
  const Backends candidates_;
  const Artifacts& saved_;
  const Guidance& guidance_;
  std::shared_ptr<const Graph> graph_;
  Plan::Faults faults_;
  std::unique_ptr<Placement> placement_;
  std::unordered_map<const Node*, std::size_t> positions_;
  std::string graph_key_;
  std::map<std::string, std::shared_ptr<Executable>> built_;
  std::set<std::shared_ptr<Executable>> active_;
  std::string failures_key_;
  Json failures_ = Json::array();
};

}  // namespace

Report Compilation::report() const {
  Report report = placement;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    report.regions[index].engine_bytes = regions[index].executable->engine_bytes();
  }
  return without_empty_regions(std::move(report));
}

Artifacts Compilation::artifacts() const {
  Artifacts artifacts = decisions;
  for (std::size_t index = 0; index < regions.size(); ++index) {
    std::vector<Bytes> blobs = regions[index].executable->save();
    if (!blobs.empty()) artifacts[keys[index]] = std::move(blobs);
  }
  return artifacts;
}

std::string troubles_of(const Compilation& compiled, const Lineup& lineup) {
  std::string troubles;
  for (const auto& [key, blobs] : compiled.decisions) {
    if (key.starts_with("failures/")) troubles += blobs.at(0).view();
  }
  const Report& report = compiled.placement;
  for (std::size_t index = lineup.unavailable.size(); index < report.unavailable.size(); ++index) {
    troubles += report.unavailable[index].reason;
  }
  for (const Report::Contest& contest : report.contests) {
    for (const Report::Contest::Entry& entry : contest.entries) {
      if (!entry.error) troubles += entry.failure;
    }
  }
  return troubles;
}

bool has_regions_of(const Artifacts& saved, std::string_view backend) {
  const std::string prefix = fmt::format("region/{}/", backend);
  return std::ranges::any_of(saved,
                             [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

Report explain_graph(const Graph& graph, const Options& options, Lineup lineup) {
  lineup = with_functions_of(graph, std::move(lineup));
  const Backends candidates = candidates_in(lineup);
  const std::optional<passes::CheckedGraph> checked = with_checks(graph, options, lineup);
  const Graph lowered = lower_for(checked ? checked->graph : graph, lineup.backends, options);
  warn_of_unmatched_fallbacks(graph, lowered, options);
  Placement placement(lowered, candidates, options);
  const std::vector<Region> regions = placement.form_regions();
  dump_placement(placement, regions, options);
  return without_empty_regions(checked_report(graph, placement, regions, options, lineup));
}

Compilation compile_graph(const Graph& graph, const Options& options, Lineup lineup,
                          const Artifacts& saved, const Guidance& guidance) {
  lineup = with_functions_of(graph, std::move(lineup));
  while (true) {
    try {
      return Attempt(graph, options, lineup, saved, guidance).run();
    } catch (const Attempt::Dropout& dropout) {
      if (!guidance.context.may_build()) {
        guidance.context.announce_rebuild(
            fmt::format("going on without {}", dropout.backend->name()), dropout.reason);
      }
      log(trouble_level(guidance), "{} is unavailable: {}", dropout.backend->name(),
          dropout.reason);
      lineup.drop(*dropout.backend, dropout.reason);
    }
  }
}

}  // namespace offramp

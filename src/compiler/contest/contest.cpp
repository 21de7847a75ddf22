#include "compiler/contest/contest.h"

#include <algorithm>
#include <future>

#include "compiler/contest/race.h"
#include "compiler/contest/seeded_inputs.h"
#include "compiler/contest/verdict.h"
#include "compiler/options/profiles.h"
#include "compiler/tensorrt_settings.h"
#include "partition/quantized.h"
#include "partition/report.h"
#include "partition/yielding.h"
#include "support/interrupt.h"
#include "support/log.h"
#include "support/parallel.h"

// The holder is the contender with priority, and the challenger is the one after it.

namespace offramp {
namespace {

constexpr std::string_view kVerdictKey = "contest/";
constexpr const char* kMixed = "mixed";

// Stands in the report for the times, which are not known when the nodes are placed.
constexpr std::string_view kPendingReason = "it lost the contest";

std::optional<std::size_t> find_holder(const Lineup& lineup, const Options& options) {
  if (lineup.here == nullptr || options.reproducible || options.require_full) return std::nullopt;
  if (!builder_settings_in(options).empty()) return std::nullopt;
  const auto holder = std::ranges::adjacent_find(lineup.backends, [](auto& one, auto& other) {
    return one->device() == Device::Gpu && other->device() == Device::Gpu;
  });
  if (holder == lineup.backends.end()) return std::nullopt;
  return holder - lineup.backends.begin();
}

/// Why the first entrant lost, such as "0.43 ms, against 0.26 ms on cuda".
std::string reason_for_losing(const Report::Contest& contest) {
  const Report::Contest::Entry& loser = contest.entries.front();
  const Report::Contest::Entry& winner = contest.entries.back();
  if (!loser.failure.empty()) return "it dropped out of the contest: " + loser.failure;
  return fmt::format("{:.3g} ms, against {:.3g} ms on {}", loser.milliseconds, winner.milliseconds,
                     winner.candidate);
}

/// A plan that runs one region and nothing else.
std::shared_ptr<const Plan> plan_of(const std::shared_ptr<const Graph>& region,
                                    std::shared_ptr<Executable> executable) {
  Extract whole = {region, region->inputs(), {}};
  for (const Output& output : region->outputs()) whole.outputs.push_back(output.value);
  return std::make_shared<Plan>(
      region, std::vector<CompiledRegion>{{whole, Device::Gpu, std::move(executable)}});
}

bool uses_host(const Compilation& compiled) {
  return std::ranges::count(compiled.regions, Device::Host, &CompiledRegion::device) > 0;
}

/// One way to compile the whole graph.
struct Candidate {
  std::string name;
  std::optional<Compilation> compiled = std::nullopt;
  std::string failure = {};
  std::exception_ptr thrown = nullptr;
  std::string setbacks = {};

  Entrant entrant() const { return {name, compiled ? compiled->plan : nullptr, failure}; }

  void drop(const std::string& reason) {
    compiled.reset();
    failure = reason;
    setbacks += reason;
  }
};

class Contest {
 public:
  Contest(const Graph& graph, const Options& options, const Lineup& lineup, const Artifacts& saved,
          const CompileContext& context, std::size_t holder)
      : graph_(graph),
        options_(options),
        lineup_(lineup),
        saved_(saved),
        context_(context),
        holder_(lineup.backends[holder]),
        challenger_(lineup.backends[holder + 1]),
        key_(fmt::format("{}{}/{}/sm{}", kVerdictKey, holder_->name(), challenger_->name(),
                         lineup.here->properties().capability)) {}

  Compilation run() && {
    if (saved_.contains(key_)) return repeat();
    // Engines that were built with no contest were built so that loading need build nothing.
    const auto is_verdict = [](const auto& entry) { return entry.first.starts_with(kVerdictKey); };
    if (!saved_.empty() && std::ranges::none_of(saved_, is_verdict)) {
      return compile_graph(graph_, options_, untimed_lineup(graph_, options_, lineup_), saved_,
                           {.context = context_});
    }
    if (context_.is_loading() && !graph_.nodes().empty()) {
      context_.announce_rebuild(fmt::format("compiling for {}", lineup_.gpu),
                                saved_.empty()
                                    ? "the file holds no code for a GPU"
                                    : "the file was made for another GPU or other back ends");
    }
    Compilation winner = with_verdict(hold());
    winner.setbacks = setbacks_ + first_.setbacks + second_.setbacks + mixed_.setbacks;
    return winner;
  }

 private:
  Lineup challenger_first() const {
    Lineup lineup = lineup_;
    std::ranges::replace(
        lineup.backends, holder_,
        yielding(holder_, challenger_, graph_.symbols(), std::string(kPendingReason)));
    return lineup;
  }

  Compilation repeat() {
    require(!saved_.at(key_).empty(), "the result of the contest is missing");
    verdict_ = parse_verdict(saved_.at(key_)[0]);
    const Lineup lineup = verdict_.yields.empty() ? lineup_ : challenger_first();
    return with_verdict(compile_graph(graph_, options_, lineup, saved_,
                                      {.moves = verdict_.moves, .context = context_}));
  }

  Compilation with_verdict(Compilation compiled) const {
    Report& report = compiled.placement;
    for (Report::Node& node : report.nodes) {
      const std::size_t start = node.reason.find(kPendingReason);
      if (start == std::string::npos) continue;
      node.reason.replace(start, kPendingReason.size(), verdict_.yields);
    }
    report.contests = verdict_.contests;
    if (!report.contests.empty()) report.contenders = contenders_in(lineup_, options_);
    compiled.decisions[key_] = {to_bytes(verdict_)};
    return compiled;
  }

  void build(Candidate& candidate, const Lineup& lineup, Guidance guidance) const {
    guidance.context.profiles = context_.profiles;
    try {
      candidate.compiled = compile_graph(graph_, options_, lineup, saved_, guidance);
      candidate.setbacks += troubles_of(*candidate.compiled, lineup);
    } catch (const std::exception& error) {
      candidate.drop(error.what());
      candidate.thrown = std::current_exception();
    }
  }

  /// The positions of the regions that the holder has when it goes first.
  std::vector<std::size_t> held_regions() const {
    std::vector<std::size_t> held;
    if (!first_.compiled) return held;
    const std::vector<Report::Region>& regions = first_.compiled->placement.regions;
    for (std::size_t index = 0; index < regions.size(); ++index) {
      if (regions[index].backend == holder_->name()) held.push_back(index);
    }
    return held;
  }

  bool is_uncontested() const { return first_.compiled && held_regions().empty(); }

  /// Both compile at once. But building an engine may time kernels, as activating may, so the
  /// candidate with engines has the GPU to itself until it is done.
  void build_both() {
    const bool holder_leads = !challenger_->builds_engines() || holder_->builds_engines();
    const InterruptWatch* watch = InterruptWatch::current();
    const auto build_one = [&](bool is_first, const std::function<void()>& wait) {
      const InterruptWatch shared(watch);
      const ThreadLimit threads(options_.threads);
      build(is_first ? first_ : second_, is_first ? lineup_ : challenger_first(),
            {.before_activating = wait, .is_tentative = !is_first});
    };
    const std::shared_future<void> leader =
        std::async(std::launch::async, build_one, holder_leads, nullptr);
    build_one(!holder_leads, [&] {
      leader.get();
      require(!is_uncontested(), "there is nothing to contest");
    });
    leader.get();
  }

  /// A candidate that fell back to the CPU would be slow to time, and could not win.
  void drop_if_crippled(Candidate& candidate) const {
    if (!candidate.compiled || !first_.compiled) return;
    const Report& report = candidate.compiled->placement;
    if (report.unavailable.size() > lineup_.unavailable.size()) {
      candidate.drop(report.unavailable.back().reason);
    } else if (uses_host(*candidate.compiled) && !uses_host(*first_.compiled)) {
      const auto fallen = std::ranges::find_if(report.nodes, [&](const Report::Node& node) {
        return node.backend != holder_->name() && node.backend != challenger_->name();
      });
      candidate.drop(fmt::format("{} would run on the CPU", in_quotes(fallen->name)));
    }
  }

  Yardstick yardstick_for(const Graph& graph, const std::function<void()>& wait = nullptr) const {
    Bindings sizes = typical_sizes(graph);
    for (const auto& [name, value] : sizes_) sizes[name] = value;
    return make_yardstick(graph, sizes, example_, options_, *lineup_.here, wait);
  }

  /// The exact run compiles beside the candidates, and has the GPU after them.
  Yardstick build_all() {
    const InterruptWatch* watch = InterruptWatch::current();
    const std::shared_future<void> candidates = std::async(std::launch::async, [&] {
      const InterruptWatch shared(watch);
      build_both();
    });
    Yardstick yardstick = yardstick_for(graph_, [&] {
      candidates.get();
      require(!is_uncontested(), "there is nothing to contest");
    });
    candidates.get();
    return yardstick;
  }

  Report::Contest race_on(const std::vector<Entrant>& entrants, const Yardstick& yardstick) {
    Report::Contest contest = race(entrants, yardstick, *lineup_.here);
    log(LogLevel::Info, "timed {}", describe_times(contest));
    for (const Report::Contest::Entry& entry : contest.entries) setbacks_ += entry.failure;
    return contest;
  }

  Entrant challenge(const std::shared_ptr<const Graph>& region) const {
    const std::string name(challenger_->name());
    try {
      for (const Node& node : region->nodes()) {
        const Support support = challenger_->supports(node);
        require(bool(support), "{}: {}", node.source, support.reason);
        require(!challenger_->waits(node), "{} would wait for the GPU", node.source);
      }
      const std::shared_ptr<Executable> executable = challenger_->compile(region, context_);
      executable->activate();
      return {name, plan_of(region, executable)};
    } catch (const Error& error) {
      return {name, nullptr, error.what()};
    }
  }

  void contest_regions() {
    const Compilation& held = first_.compiled.value();
    for (const std::size_t index : held_regions()) {
      const std::shared_ptr<const Graph>& region = held.regions[index].part.graph;
      if (!is_safe_to_try(*region)) continue;
      const Entrant holder = {first_.name, plan_of(region, held.regions[index].executable)};
      Report::Contest contest = race_on({holder, challenge(region)}, yardstick_for(*region));
      if (contest.winner.empty()) continue;
      if (contest.winner != first_.name)
        verdict_.moves[held.keys[index]] = reason_for_losing(contest);
      contest.nodes = held.placement.regions[index].nodes;
      verdict_.contests.push_back(std::move(contest));
    }
  }

  /// Gives the challenger the regions that it won, and keeps what is built of the others.
  void build_mixed() {
    const Compilation& held = first_.compiled.value();
    Guidance guidance = {.moves = verdict_.moves, .earlier = &held, .is_tentative = true};
    build(mixed_, lineup_, guidance);
    drop_if_crippled(mixed_);
  }

  Report::Contest race_whole(const Yardstick& yardstick) {
    std::vector<Entrant> entrants = {first_.entrant(), second_.entrant()};
    if (mixed_.compiled) entrants.insert(entrants.begin() + 1, mixed_.entrant());
    return race_on(entrants, yardstick);
  }

  Compilation hold() {
    if (lineup_.example) example_ = lineup_.example();
    Report::Contest whole;
    Yardstick yardstick;
    if (is_safe_to_try(graph_)) {
      yardstick = build_all();
      if (is_uncontested()) return std::move(first_.compiled).value();
      drop_if_crippled(second_);
      whole = race_whole(yardstick);
    } else {
      build(first_, lineup_, {});
    }

    // Only the whole model's time counts the boundaries, so where there is one it has the last
    // word.
    const bool was_timed = !whole.winner.empty();
    if (first_.compiled && (!was_timed || held_regions().size() > 1)) contest_regions();
    const bool is_second =
        was_timed && second_.compiled && verdict_.moves.size() == held_regions().size();
    if (!verdict_.moves.empty() && !is_second) build_mixed();
    if (was_timed && mixed_.compiled) whole = race_whole(yardstick);
    if (!whole.winner.empty()) verdict_.contests.push_back(whole);

    if (mixed_.compiled && (whole.winner.empty() || whole.winner == kMixed)) {
      return std::move(mixed_.compiled).value();
    }
    verdict_.moves.clear();
    if (second_.compiled && (!first_.compiled || whole.winner == second_.name)) {
      verdict_.yields = reason_for_losing(whole);
      return std::move(second_.compiled).value();
    }
    if (!first_.compiled) std::rethrow_exception(first_.thrown);
    return std::move(first_.compiled).value();
  }

  const Graph& graph_;
  const Options& options_;
  const Lineup& lineup_;
  const Artifacts& saved_;
  const CompileContext& context_;
  const std::shared_ptr<const Backend> holder_;
  const std::shared_ptr<const Backend> challenger_;
  const std::string key_;
  const Bindings sizes_ = typical_sizes(graph_);

  NamedTensors example_;
  Candidate first_ = {std::string(holder_->name())};
  Candidate second_ = {std::string(challenger_->name())};
  Candidate mixed_ = {kMixed};
  Verdict verdict_;
  std::string setbacks_;
};

}  // namespace

std::vector<std::string> contenders_in(const Lineup& lineup, const Options& options) {
  const std::optional<std::size_t> holder = find_holder(lineup, options);
  if (!holder) return {};
  return {std::string(lineup.backends[*holder]->name()),
          std::string(lineup.backends[*holder + 1]->name())};
}

Lineup untimed_lineup(const Graph& graph, const Options& options, Lineup lineup) {
  if (options.backends.empty() && !options.require_full && builder_settings_in(options).empty()) {
    lineup.backends = favouring_quantized(graph, std::move(lineup.backends));
  }
  return lineup;
}

Compilation compile_fastest(const Graph& graph, const Options& options, const Lineup& lineup,
                            const Artifacts& saved, CompileContext context) {
  const std::optional<std::size_t> holder = find_holder(lineup, options);
  context.profiles = profiles_of(graph, options);
  if (!holder)
    return compile_graph(graph, options, untimed_lineup(graph, options, lineup), saved,
                         {.context = context});
  return Contest(graph, options, lineup, saved, context, *holder).run();
}

}  // namespace offramp

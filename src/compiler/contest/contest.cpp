#include "compiler/contest/contest.h"

#include <algorithm>

#include "compiler/contest/sampling.h"
#include "compiler/contest/seeded_inputs.h"
#include "partition/quantized.h"
#include "support/progress.h"

namespace offramp {
namespace {

// With no rival to compare it with, an error counts if it is this many times a harmless one.
constexpr double kSuspectError = 10;

constexpr double kRepetitive = 0.5;

/// Why the first entrant lost, such as "0.43 ms, against 0.26 ms on cuda".
std::string reason_for_losing(const Report::Contest& contest) {
  const Report::Contest::Entry& loser = contest.entries.front();
  const Report::Contest::Entry& winner = contest.entries.back();
  if (!loser.failure.empty()) return "it dropped out of the contest: " + loser.failure;
  return fmt::format("{:.3g} ms, against {:.3g} ms on {}", loser.milliseconds, winner.milliseconds,
                     winner.candidate);
}

/// A plan that runs one region, where `alone` is that region standing alone.
std::shared_ptr<const Plan> plan_of(const std::shared_ptr<const Graph>& alone,
                                    const std::shared_ptr<const Graph>& region,
                                    std::shared_ptr<Executable> executable) {
  Extract whole = {region, alone->inputs(), {}};
  whole.inputs.resize(region->inputs().size());
  for (const Output& output : alone->outputs()) whole.outputs.push_back(output.value);
  return std::make_shared<Plan>(
      alone, std::vector<CompiledRegion>{{whole, Device::Gpu, std::move(executable)}});
}

Compilation with_verdict(Compilation compiled, Verdict verdict) {
  const auto settle = [&](std::string& reason) {
    const std::size_t start = reason.find(Field::kPendingReason);
    if (start != std::string::npos)
      reason.replace(start, Field::kPendingReason.size(), verdict.yields);
  };
  for (Report::Node& node : compiled.placement.nodes) settle(node.reason);
  for (SavedPlacement::Run& run : compiled.decisions.placement.runs) settle(run.reason);
  compiled.decisions.verdict = std::move(verdict);
  return compiled;
}

class Contest {
 public:
  Contest(const GraphCompiler& compiler, const Lineup& lineup)
      : compiler_(compiler),
        lineup_(lineup),
        gpu_(*lineup.here),
        course_(Course::of(compiler.graph(), compiler.context().profiles)),
        field_(lineup),
        verdict_{{holder_.name, challenger_.name}, lineup.capability} {
    holder_.is_tentative = false;
  }

  Compilation run() && {
    Candidate& winner = hold();
    if (!winner.compiled) std::rethrow_exception(winner.thrown);
    winner.compiled->setbacks =
        setbacks_ + holder_.setbacks + challenger_.setbacks + mixed_.setbacks;
    return with_verdict(std::move(*winner.compiled), std::move(verdict_));
  }

 private:
  Candidate& hold() {
    if (lineup_.example) example_ = lineup_.example();
    const Sample sample = choose_sample(compiler_.graph(), course_.sizes[0]);
    if (!is_safe_to_try(compiler_.graph())) return hold_on_parts(sample);
    field_.yardstick = make_yardstick(compiler_.graph(), course_, example_, compiler_.options());
    return sample.blocks.empty() ? hold_on_the_whole() : hold_on(sample);
  }

  Candidate& hold_on(const Sample& sample) {
    // A model of many distinct blocks would take nearly as long again to compile in fp32.
    const bool is_repetitive = sample.coverage >= kRepetitive;
    Sampling sampling(sample, compiler_, lineup_, course_);
    if (race_sample(sampling, is_repetitive) && confirms(sampling)) return cheaper_by(sampling);
    Turns turns(compiler_.options().threads);
    field_.start_dearer(turns, compiler_);
    if (!is_repetitive) start_yardstick(turns);
    turns.finish();
    return judge();
  }

  /// For a model that cannot be run whole on made-up data.
  Candidate& hold_on_parts(const Sample& sample) {
    if (sample.is_of_large_model && !sample.blocks.empty() && field_.is_holder_dearer) {
      Sampling sampling(sample, compiler_, lineup_, course_);
      if (race_sample(sampling, /*with_yardstick=*/false)) return cheaper_by(sampling);
      challenger_.compiled.reset();
    }
    holder_.build(compiler_);
    return decide({});
  }

  /// A refittable engine takes several times as long to build, so a plain one has to win first.
  Candidate& hold_on_the_whole() {
    Candidate& dearer = field_.dearer();
    dearer.is_rehearsal = compiler_.options().refittable;
    build_both();
    Candidate& winner = judge();
    const bool needs_dearer = &winner != &field_.cheaper() && winner.compiled &&
                              std::ranges::count(winner.compiled->placement.regions, dearer.name,
                                                 &Report::Region::backend) > 0;
    if (!std::exchange(dearer.is_rehearsal, false) || !needs_dearer) return winner;
    verdict_ = {verdict_.contenders, verdict_.capability};
    mixed_.compiled.reset();
    dearer.build(compiler_);
    return judge();
  }

  Candidate& judge() {
    if (is_uncontested()) {
      verdict_.contests.clear();
      return holder_;
    }
    challenger_.drop_if_crippled(holder_);
    return decide(race_whole());
  }

  /// The positions of the regions that the holder has when it goes first.
  std::vector<std::size_t> held_regions() const {
    std::vector<std::size_t> held;
    if (!holder_.compiled) return held;
    const std::vector<Report::Region>& regions = holder_.compiled->placement.regions;
    for (std::size_t index = 0; index < regions.size(); ++index) {
      if (regions[index].backend == holder_.name) held.push_back(index);
    }
    return held;
  }

  bool is_uncontested() const { return holder_.compiled && held_regions().empty(); }

  /// `on_its_turn` may throw to stop it.
  void start_yardstick(Turns& turns, std::function<void()> on_its_turn = [] {}) {
    turns.follow([this, on_its_turn = std::move(on_its_turn)](const Turns::AwaitGpu& await_gpu) {
      run_exactly(field_.yardstick, compiler_.options(), gpu_, [&] {
        await_gpu();
        on_its_turn();
      });
    });
  }

  void build_both() {
    const auto stop_if_idle = [this] {
      require(!field_.is_holder_dearer || !is_uncontested(), "there is nothing to contest");
    };
    Turns turns(compiler_.options().threads);
    field_.start_dearer(turns, compiler_);
    field_.start_cheaper(turns, compiler_, stop_if_idle);
    start_yardstick(turns, stop_if_idle);
    turns.finish();
  }

  /// Builds the cheaper candidate meanwhile. Returns whether the blocks speak for it.
  bool race_sample(Sampling& sampling, bool with_yardstick) {
    const Progress progress("building the model and its sampled blocks");
    Turns turns(compiler_.options().threads);
    sampling.start(turns);
    field_.start_cheaper(turns, compiler_);
    if (with_yardstick) start_yardstick(turns);
    turns.finish();
    verdict_.contests = sampling.race();
    setbacks_ += sampling.setbacks();
    return !sampling.objection().empty() && field_.cheaper().setbacks.empty();
  }

  Candidate& cheaper_by(const Sampling& sampling) {
    if (field_.is_holder_dearer) verdict_.yields = sampling.objection();
    return field_.cheaper();
  }

  /// Blocks cannot show what is wrong or slow between them, or in the others.
  bool confirms(const Sampling& sampling) {
    const Report::Contest whole = race_on({field_.cheaper().entrant()}, field_.yardstick);
    const Report::Contest::Entry& alone = whole.entries[0];
    if (whole.winner.empty() || alone.error > kSuspectError * field_.yardstick.harmless_error ||
        !sampling.accounts_for(alone.milliseconds)) {
      return false;
    }
    verdict_.contests.push_back(whole);
    return true;
  }

  Report::Contest race_on(const std::vector<Entrant>& entrants, const Yardstick& yardstick) {
    Report::Contest contest = race(entrants, yardstick, gpu_);
    setbacks_ += failures_in(contest);
    return contest;
  }

  Report::Contest race_whole() {
    std::vector<Entrant> entrants = {holder_.entrant(), challenger_.entrant()};
    if (mixed_.compiled) entrants.insert(entrants.begin() + 1, mixed_.entrant());
    return race_on(entrants, field_.yardstick);
  }

  Entrant challenge(const std::shared_ptr<const Graph>& alone,
                    const std::shared_ptr<const Graph>& region) const {
    const Backend& backend = *challenger_.lineup.yielding.rival;
    try {
      for (const Node& node : region->nodes()) {
        const Support support = backend.supports(node);
        require(bool(support), "{}: {}", node.source, support.reason);
        require(!backend.waits(node), "{} would wait for the GPU", node.source);
      }
      const std::shared_ptr<Executable> executable = backend.compile(region, compiler_.context());
      executable->activate();
      return {challenger_.name, plan_of(alone, region, executable)};
    } catch (const Error& error) {
      return {challenger_.name, nullptr, error.what()};
    }
  }

  void contest_regions() {
    const Compilation& held = holder_.compiled.value();
    for (const std::size_t index : held_regions()) {
      const std::shared_ptr<const Graph>& region = held.regions[index].part.graph;
      if (!is_safe_to_try(*region)) continue;
      const auto alone = std::make_shared<const Graph>(standing_alone(*region));
      const Entrant holder = {holder_.name, plan_of(alone, region, held.regions[index].executable)};
      Yardstick yardstick =
          make_yardstick(*alone, course_.for_part(*alone), example_, compiler_.options());
      run_exactly(yardstick, compiler_.options(), gpu_);
      Report::Contest contest = race_on({holder, challenge(alone, region)}, yardstick);
      if (contest.winner.empty()) continue;
      if (contest.winner != holder_.name)
        verdict_.moves[held.keys[index]] = reason_for_losing(contest);
      contest.nodes = held.placement.regions[index].nodes;
      verdict_.contests.push_back(std::move(contest));
    }
  }

  /// Only the whole model's time counts the boundaries, so where there is one it has the last word.
  Candidate& decide(Report::Contest whole) {
    const bool was_timed = !whole.winner.empty();
    if (holder_.compiled && (!was_timed || held_regions().size() > 1)) contest_regions();
    const bool lost_all =
        was_timed && challenger_.compiled && verdict_.moves.size() == held_regions().size();
    if (!verdict_.moves.empty() && !lost_all) {
      mixed_.build(compiler_, {.moves = verdict_.moves, .earlier = &holder_.compiled.value()});
      mixed_.drop_if_crippled(holder_);
    }
    if (was_timed && mixed_.compiled) whole = race_whole();
    if (!whole.winner.empty()) verdict_.contests.push_back(whole);

    if (mixed_.compiled && (whole.winner.empty() || whole.winner == mixed_.name)) return mixed_;
    verdict_.moves.clear();
    if (!challenger_.compiled || (holder_.compiled && whole.winner != challenger_.name))
      return holder_;
    verdict_.yields = reason_for_losing(whole);
    return challenger_;
  }

  const GraphCompiler& compiler_;
  const Lineup& lineup_;
  Gpu& gpu_;
  const Course course_;

  NamedTensors example_;
  Field field_;
  Candidate& holder_ = field_.holder;
  Candidate& challenger_ = field_.challenger;
  Candidate mixed_ = {"mixed", lineup_};  // The winner of each region.
  Verdict verdict_;
  std::string setbacks_;
};

}  // namespace

std::vector<std::string> contenders_in(const Lineup& lineup, const Options& options) {
  std::vector<std::string> names;
  if (lineup.here == nullptr || options.reproducible || insists_on_first(options)) return names;
  for (const auto& backend : lineup.gpu_pair()) names.emplace_back(backend->name());
  return names;
}

Compilation hold_contest(const GraphCompiler& compiler, const Lineup& lineup) {
  return Contest(compiler, lineup).run();
}

Compilation follow_verdict(const GraphCompiler& compiler, Lineup lineup) {
  const Verdict& verdict = compiler.decided().verdict;
  if (!verdict.yields.empty()) lineup = Field(lineup).challenger.lineup;
  return with_verdict(compiler.compile(std::move(lineup), {.moves = verdict.moves}), verdict);
}

Lineup untimed_lineup(const Graph& graph, const Options& options, Lineup lineup) {
  if (insists_on_first(options)) return lineup;
  lineup.yielding = favouring_packed(graph, lineup.backends);
  if (options.backends.empty() && !lineup.yielding.rival) {
    lineup.yielding = favouring_quantized(graph, lineup.backends);
  }
  return lineup;
}

}  // namespace offramp

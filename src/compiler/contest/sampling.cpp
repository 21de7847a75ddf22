#include "compiler/contest/sampling.h"

#include <algorithm>

#include "partition/report.h"

namespace offramp {
namespace {

// Blocks miss what is fused across them, so a candidate that is this much slower may yet win. In a
// large model it must be as much faster, to be worth minutes and a second copy of the weights.
constexpr double kDoubt = 0.1;

}  // namespace

Sampling::Heat::Heat(const Block& block, const GraphCompiler& whole, const Lineup& lineup)
    : block(block),
      graph(standing_alone(block, whole.graph())),
      compiler(graph, whole.options(), {.context = whole.context(), .is_unchecked = true}),
      field(lineup) {
  field.holder.is_rehearsal = field.challenger.is_rehearsal = true;
}

Sampling::Sampling(const Sample& sample, const GraphCompiler& whole, const Lineup& lineup,
                   const Course& course)
    : lineup_(lineup), course_(course), is_large_(sample.is_of_large_model) {
  for (const Block& block : sample.blocks) heats_.emplace_back(block, whole, lineup);
  dearer_ = heats_.front().field.is_holder_dearer ? 0 : 1;
}

void Sampling::start(Turns& turns) {
  if (std::ranges::any_of(lineup_.backends, &Backend::times_while_compiling)) {
    turns.lead([this] {
      for (Heat& heat : heats_) heat.field.dearer().build(heat.compiler);
    });
  } else {
    for (Heat& heat : heats_) heat.field.start_dearer(turns, heat.compiler);
  }
  for (Heat& heat : heats_) {
    heat.field.start_cheaper(turns, heat.compiler);
    turns.follow([this, &heat](const Turns::AwaitGpu& await_gpu) {
      heat.field.yardstick = make_yardstick(heat.graph, course_.for_part(heat.graph), {},
                                            heat.compiler.options(), *lineup_.here, await_gpu);
    });
  }
}

std::vector<Report::Contest> Sampling::race() {
  std::vector<Report::Contest> contests;
  for (; !heats_.empty(); heats_.pop_front()) {
    Heat& heat = heats_.front();
    Field& field = heat.field;
    field.dearer().drop_if_crippled(field.cheaper());
    Report::Contest contest = offramp::race({field.holder.entrant(), field.challenger.entrant()},
                                            field.yardstick, *lineup_.here);
    setbacks_ += field.holder.setbacks + field.challenger.setbacks + failures_in(contest);
    if (contest.winner.empty()) continue;
    for (const Node* node : heat.block.nodes) contest.nodes.push_back(report_entry(*node).name);
    contest.repeats = heat.block.repeats;
    contests.push_back(std::move(contest));
  }
  objection_ = object_to(contests);
  return contests;
}

std::string Sampling::object_to(const std::vector<Report::Contest>& contests) const {
  double dearer = 0;
  double cheaper = 0;
  std::string failure;
  for (const Report::Contest& contest : contests) {
    const Report::Contest::Entry& with_engines = contest.entries[dearer_];
    const Report::Contest::Entry& without = contest.entries[1 - dearer_];
    if (!without.failure.empty()) return "";
    if (failure.empty()) failure = with_engines.failure;
    // The repeats of a block share the kernels that a new size may need.
    const auto in_all = [&](const Report::Contest::Entry& entry) {
      const double stall = course_.share_of_new * entry.new_size_milliseconds;
      return static_cast<double>(contest.repeats) * (entry.milliseconds - stall) + stall;
    };
    dearer += in_all(with_engines);
    cheaper += in_all(without);
  }
  if (!failure.empty()) return "it dropped out on a sampled block: " + failure;
  if (contests.empty() || dearer <= cheaper * (is_large_ ? 1 - kDoubt : 1 + kDoubt)) return "";
  return fmt::format("{:.3g} ms in sampled blocks, against {:.3g} ms on {}{}", dearer, cheaper,
                     contests[0].entries[1 - dearer_].candidate,
                     dearer < cheaper ? ", which is not worth an engine so large" : "");
}

}  // namespace offramp

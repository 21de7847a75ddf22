#include "compiler/contest/sampling.h"

#include <algorithm>

#include "partition/report.h"

namespace offramp {
namespace {

// Blocks miss what is fused across them, so a candidate that is this much slower may yet win. In a
// large model it must be as much faster, to be worth minutes and a second copy of the weights.
constexpr double kDoubt = 0.1;

// Blocks are chosen by an estimate, which does not know what a back end is poor at.
constexpr double kLeastTimedShare = 0.7;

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
    const Options& options = heat.compiler.options();
    heat.field.yardstick = make_yardstick(heat.graph, course_.for_part(heat.graph), {}, options);
    turns.follow([this, &heat, &options](const Turns::AwaitGpu& await_gpu) {
      run_exactly(heat.field.yardstick, options, *lineup_.here, await_gpu);
    });
  }
}

const std::vector<Report::Contest>& Sampling::race() {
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
    contests_.push_back(std::move(contest));
  }
  return contests_;
}

double Sampling::total_of(std::size_t entry) const {
  double total = 0;
  for (const Report::Contest& contest : contests_) {
    // The repeats of a block share the kernels that a new size may need.
    const double stall = course_.share_of_new * contest.entries[entry].new_size_milliseconds;
    total += static_cast<double>(contest.repeats) * (contest.entries[entry].milliseconds - stall) +
             stall;
  }
  return total;
}

std::string Sampling::objection() const {
  const auto failure_of = [&](std::size_t entry) {
    const auto failed = std::ranges::find_if(contests_, [&](const Report::Contest& contest) {
      return !contest.entries[entry].failure.empty();
    });
    return failed == contests_.end() ? "" : failed->entries[entry].failure;
  };
  if (contests_.empty() || !failure_of(1 - dearer_).empty()) return "";
  if (!failure_of(dearer_).empty())
    return "it dropped out on a sampled block: " + failure_of(dearer_);
  const double dearer = total_of(dearer_);
  const double cheaper = total_of(1 - dearer_);
  if (dearer <= cheaper * (is_large_ ? 1 - kDoubt : 1 + kDoubt)) return "";
  return fmt::format("{:.3g} ms in sampled blocks, against {:.3g} ms on {}{}", dearer, cheaper,
                     contests_[0].entries[1 - dearer_].candidate,
                     dearer < cheaper ? ", which is not worth an engine so large" : "");
}

bool Sampling::accounts_for(double milliseconds) const {
  return is_large_ || total_of(1 - dearer_) >= kLeastTimedShare * milliseconds;
}

}  // namespace offramp

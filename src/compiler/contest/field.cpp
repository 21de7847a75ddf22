#include "compiler/contest/field.h"

#include <algorithm>

namespace offramp {
namespace {

bool uses_host(const Compilation& compiled) {
  return std::ranges::count(compiled.regions, Device::Host, &CompiledRegion::device) > 0;
}

}  // namespace

void Candidate::build(const GraphCompiler& compiler, Guidance guidance) {
  guidance.is_tentative = is_tentative;
  guidance.is_rehearsal = is_rehearsal;
  compiled.reset();
  failure.clear();
  try {
    compiled = compiler.compile(lineup, guidance);
    setbacks += troubles_of(*compiled, lineup);
  } catch (const std::exception& error) {
    drop(error.what());
    thrown = std::current_exception();
  }
}

void Candidate::drop(const std::string& reason) {
  compiled.reset();
  failure = reason;
  setbacks += reason;
}

void Candidate::drop_if_crippled(const Candidate& other) {
  if (!compiled || !other.compiled) return;
  const Report& report = compiled->placement;
  if (report.unavailable.size() > lineup.unavailable.size()) {
    drop(report.unavailable.back().reason);
  } else if (uses_host(*compiled) && !uses_host(*other.compiled)) {
    const Backends contenders = lineup.gpu_pair();
    const auto fallen = std::ranges::find_if(report.nodes, [&](const Report::Node& node) {
      return std::ranges::count(contenders, node.backend, &Backend::name) == 0;
    });
    drop(fmt::format("{} would run on the CPU",
                     fallen != report.nodes.end() ? in_quotes(fallen->name) : "a check"));
  }
}

Field::Field(const Lineup& lineup) {
  const Backends contenders = lineup.gpu_pair();
  holder = {std::string(contenders[0]->name()), lineup};
  challenger = {std::string(contenders[1]->name()), lineup};
  challenger.lineup.yielding = {contenders[0], contenders[1], std::string(kPendingReason)};
  is_holder_dearer = contenders[0]->builds_engines() || !contenders[1]->builds_engines();
}

void Field::start_dearer(Turns& turns, const GraphCompiler& compiler) {
  turns.lead([this, &compiler] { dearer().build(compiler); });
}

void Field::start_cheaper(Turns& turns, const GraphCompiler& compiler,
                          std::function<void()> on_its_turn) {
  turns.follow([this, &compiler, on_its_turn = std::move(on_its_turn)](const auto& await_gpu) {
    cheaper().build(compiler, {.before_activating = [&] {
                      await_gpu();
                      on_its_turn();
                    }});
  });
}

}  // namespace offramp

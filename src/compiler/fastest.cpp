#include "compiler/fastest.h"

#include "compiler/contest/contest.h"
#include "compiler/options/profiles.h"
#include "compiler/standby.h"
#include "partition/forced.h"
#include "partition/quantized.h"

namespace offramp {
namespace {

Compilation finished(Compilation compiled, const GraphCompiler& compiler, const Lineup& lineup) {
  warn_of_unmatched_fallbacks(compiler.graph(), *compiled.plan->graph, compiler.options());
  const Verdict& verdict = compiled.decisions.verdict;
  compiled.placement.contests = verdict.contests;
  if (!verdict.contests.empty()) compiled.placement.contenders = verdict.contenders;
  add_standbys(compiled, compiler, lineup);
  return compiled;
}

Compilation place_anew(const GraphCompiler& compiler, const Lineup& lineup) {
  const Graph& graph = compiler.graph();
  const Options& options = compiler.options();
  const Verdict& verdict = compiler.decided().verdict;
  const std::vector<std::string> contenders = contenders_in(lineup, options);
  const bool holds_code = !builders_of(compiler.saved()).empty();

  // Engines that were built with no contest were built so that loading need build nothing. And
  // no speed makes up for expanding a checkpoint's weights.
  const bool is_settled = holds_code || favouring_packed(graph, lineup.backends).rival;
  if (contenders.empty() || (is_settled && verdict.contenders.empty())) {
    return finished(compiler.compile(untimed_lineup(graph, options, lineup)), compiler, lineup);
  }
  if (verdict.contenders == contenders && verdict.capability == lineup.capability) {
    return finished(follow_verdict(compiler, lineup), compiler, lineup);
  }
  if (!compiler.context().is_loading())
    return finished(hold_contest(compiler, lineup), compiler, lineup);

  if (!graph.nodes().empty()) {
    compiler.context().announce_rebuild(fmt::format("compiling for {}", lineup.gpu),
                                        holds_code
                                            ? "the file was made for another GPU or other back ends"
                                            : "the file holds no code for a GPU");
  }
  CompileContext announced;
  announced.profiles = compiler.context().profiles;
  const GraphCompiler anew(graph, options, {compiler.saved(), announced});
  return finished(hold_contest(anew, lineup), anew, lineup);
}

}  // namespace

Compilation compile_fastest(const Graph& graph, const Options& options, const Lineup& lineup,
                            const Artifacts& saved, CompileContext context) {
  context.profiles = lineup.own_calls ? lineup.own_calls->profiles : profiles_of(graph, options);
  const GraphCompiler compiler(graph, options, {saved, context});
  if (std::optional<Compilation> repeated = compiler.repeat(lineup)) {
    return finished(std::move(*repeated), compiler, lineup);
  }
  if (!lineup.complete) return place_anew(compiler, lineup);

  Options here = options;
  Lineup whole = lineup.complete(here);
  whole.functions = lineup.functions;
  whole.own_calls = lineup.own_calls;
  return place_anew(GraphCompiler(graph, here, {saved, context}), whole);
}

}  // namespace offramp

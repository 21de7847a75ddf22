#pragma once

#include <string>
#include <vector>

#include "compiler/pipeline.h"

namespace offramp {

/// The two back ends that would be timed against each other, by priority, or none.
std::vector<std::string> contenders_in(const Lineup& lineup, const Options& options);

/// As `compile_graph`, but where there are contenders it builds on both and keeps what is faster.
/// A verdict in `saved` is repeated with no timing.
Compilation compile_fastest(const Graph& graph, const Options& options, const Lineup& lineup,
                            const Artifacts& saved = {}, CompileContext context = {});

/// The line-up as it is, unless it is known beforehand who would win and the user named nobody.
Lineup untimed_lineup(const Graph& graph, const Options& options, Lineup lineup);

}  // namespace offramp

#pragma once

#include <string>
#include <vector>

#include "compiler/pipeline.h"

namespace offramp {

/// The two back ends that would be timed against each other, by priority, or none.
std::vector<std::string> contenders_in(const Lineup& lineup, const Options& options);

/// Builds on both contenders, or on a sample's winner, and keeps what is faster.
Compilation hold_contest(const GraphCompiler& compiler, const Lineup& lineup);

/// Compiles as the saved verdict says, and times nothing.
Compilation follow_verdict(const GraphCompiler& compiler, Lineup lineup);

/// The line-up as it is, unless it is known beforehand who would win and the user named nobody.
Lineup untimed_lineup(const Graph& graph, const Options& options, Lineup lineup);

}  // namespace offramp

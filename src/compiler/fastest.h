#pragma once

#include "compiler/pipeline.h"

namespace offramp {

/// Compiles an optimized graph. It repeats the decisions in `saved` as far as they hold here, and
/// else holds a contest if there are contenders.
Compilation compile_fastest(const Graph& graph, const Options& options, const Lineup& lineup,
                            const Artifacts& saved = {}, CompileContext context = {});

}  // namespace offramp

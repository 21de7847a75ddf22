#pragma once

#include "compiler/pipeline.h"

namespace offramp {

/// An engine serves a range of sizes. Where a call may bring others, the line-up's other back end
/// on the GPU compiles the region too, and takes those calls, so that none has to build.
void add_standbys(Compilation& compiled, const GraphCompiler& compiler, const Lineup& lineup);

}  // namespace offramp

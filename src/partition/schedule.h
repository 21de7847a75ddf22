#pragma once

#include "partition/placement.h"

namespace offramp {

/// Groups the nodes into as few regions as it can. Each region needs only what earlier ones make,
/// symbols included, so there is never a cycle between them. A node that waits for the GPU is
/// alone.
std::vector<Region> schedule(const Placement& placement);

}  // namespace offramp

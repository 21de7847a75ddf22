#pragma once

#include "ir/extract.h"
#include "partition/placement.h"

namespace offramp {

/// The values to keep channels-last: those that some back end prefers so, and that every node
/// which touches them can take so. They then cross from region to region untransposed.
Layouts choose_layouts(const Placement& placement);

}  // namespace offramp

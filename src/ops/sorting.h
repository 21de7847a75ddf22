#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using SortingOps = OpList<>;

}  // namespace offramp::ops

#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using SelectionOps = OpList<>;

}  // namespace offramp::ops

#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using AttentionOps = OpList<>;

}  // namespace offramp::ops

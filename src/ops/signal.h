#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using SignalOps = OpList<>;

}  // namespace offramp::ops

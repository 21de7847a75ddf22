#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using SamplingOps = OpList<>;

}  // namespace offramp::ops

#pragma once

#include "ops/operators.h"

namespace offramp::ops {

using QuantizationOps = OpList<>;

}  // namespace offramp::ops

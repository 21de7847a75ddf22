#pragma once

#include "ops/movement.h"

namespace offramp::torch {

/// From its name in `torch.nn.functional.pad`.
ops::PadMode pad_mode(const std::string& name);

}  // namespace offramp::torch

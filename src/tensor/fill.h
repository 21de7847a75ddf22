#pragma once

#include "offramp/tensor.h"

namespace offramp {

/// Sets every element of `to`, which is on the host and has whole bytes, to `element`.
void fill_elements(const Tensor& to, const Tensor& element);

}  // namespace offramp

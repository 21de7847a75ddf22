#pragma once

#include <string_view>

#include "backends/cuda/codegen/expr.h"
#include "offramp/tensor.h"

namespace offramp::cuda {

/// The struct of "prelude.cuh" that describes the type, such as "Float16".
std::string_view element_type(DType dtype);

/// The type that it is computed in.
CType number_type(DType dtype);

}  // namespace offramp::cuda

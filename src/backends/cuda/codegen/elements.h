#pragma once

#include <string>
#include <string_view>

#include "offramp/tensor.h"

namespace offramp::cuda {

/// The struct of "prelude.cuh" that describes the type, such as "Float16".
std::string_view element_type(DType dtype);

/// The C++ type that it is computed in, such as "float".
std::string_view number_type(DType dtype);

}  // namespace offramp::cuda

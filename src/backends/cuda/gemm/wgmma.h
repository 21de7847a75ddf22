#pragma once

#include <string>
#include <string_view>

#include "offramp/tensor.h"

namespace offramp::cuda {

/// An instruction of sm90's matrix unit, on 64 rows and 32 bytes of depth.
struct Wgmma {
  DType dtype = DType::Float16;  ///< Of the left operand. That of uint8 is multiplied by int8.
  int columns = 0;
  bool left_in_registers = false;
  bool right_is_transposed = false;  ///< Its rows in shared memory run along the columns.
};

/// The text of a function `name(sums, left, right, adds)`. An operand is what `operand_at` of
/// "sm90.cuh" gives, or four words. If `adds` is 0, the product replaces the sums.
std::string define(std::string_view name, const Wgmma& instruction);

/// Declares a kernel's parameter for one of a launch's `tiles`.
inline std::string map_parameter(const std::string& name) {
  return "const __grid_constant__ TensorMap " + name + ", ";
}

}  // namespace offramp::cuda

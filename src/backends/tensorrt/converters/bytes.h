#pragma once

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/integers.h"

namespace offramp::tensorrt {

/// Of the storage types, lets only int8 and uint8 through as a node's first operand.
inline Support bytes_or_wider(const Node& node) {
  const DType dtype = node.input(0)->dtype();
  if (bit_width(dtype) >= 16 || dtype == DType::Bool || is_byte(dtype)) return accepted();
  return declined("TensorRT has no {} on {}", node.op.label(), dtype);
}

}  // namespace offramp::tensorrt

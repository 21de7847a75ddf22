#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"

namespace offramp::tensorrt {

/// {10, 16, 0} for "10.16.0".
std::vector<int> parse_version(const std::string& text);

/// A TensorRT, and the GPU that it builds for.
struct Platform {
  bool is_rtx = true;
  std::string version;  ///< Empty stands for the latest.
  int capability = 0;   ///< So does 0.
};

/// Declines a node that has a converter, but that this TensorRT or this GPU cannot run. The builder
/// would tell too, at the cost of a bisection.
Support check_on(const Platform& platform, const Node& node);

}  // namespace offramp::tensorrt

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "offramp/tensor.h"

namespace offramp {

/// The smallest, the most common and the largest shape of one input.
struct ShapeRange {
  Dims min;
  Dims opt;
  Dims max;
};

using ShapeRanges = std::map<std::string, ShapeRange>;

/// How to compile. docs/options.md describes each field.
struct Options {
  std::vector<std::string> backends;
  std::string target;
  ShapeRanges shapes;
  bool require_full = false;
  bool reproducible = false;
  std::int64_t min_block_size = 1;
  std::vector<std::string> fallback_ops;
  std::vector<std::string> fallback_nodes;
  std::vector<std::string> fallback_modules;
  bool truncate_double = false;
  bool truncate_long = false;
  std::int64_t threads = 0;
  std::string tensorrt_driver;
  std::int64_t build_timeout = 1800;
};

}  // namespace offramp

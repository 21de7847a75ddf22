#pragma once

#include <cstdint>
#include <functional>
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

/// Typical inputs of a model, from files or from code. They are visited one batch at a time.
struct Samples {
  using Visitor = std::function<void(const NamedTensors& batch)>;

  std::string path = {};  ///< An `.npz` file, or a folder of them.

  /// Shows each batch to the visitor, which keeps none. It may be called several times.
  std::function<void(const Visitor&)> batches = nullptr;

  bool empty() const { return path.empty() && !batches; }
};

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
  std::string precision = "fp32";
  std::vector<std::string> fp32_ops;
  std::vector<std::string> fp32_nodes;
  std::vector<std::string> fp32_modules;
  Samples samples;
  double max_error = 0;
  bool truncate_double = false;
  bool truncate_long = false;
  std::int64_t threads = 0;
  std::string tensorrt_driver;
  std::int64_t build_timeout = 1800;
};

}  // namespace offramp

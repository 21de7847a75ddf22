#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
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

using ByteCount = std::uint64_t;

/// How to compile. docs/options.md describes each field. Later releases may add fields anywhere,
/// but keep the order of these, so name those that you set.
struct Options {
  std::vector<std::string> backends;
  std::string target;
  ShapeRanges shapes;
  std::vector<ShapeRanges> profiles;
  bool grow_profiles = false;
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
  std::vector<std::string> float_ops;
  std::vector<std::string> float_nodes;
  std::vector<std::string> float_modules;
  Samples samples;
  std::string calibration;
  std::string calibration_method;
  std::optional<double> max_error;
  bool truncate_double = false;
  bool truncate_long = false;
  bool refittable = false;
  bool checked = false;
  std::optional<std::int64_t> seed;

  // TensorRT's builder. What is not set is left to TensorRT.
  std::optional<ByteCount> workspace_limit;
  std::optional<std::int64_t> optimization_level;
  std::optional<std::int64_t> timing_iterations;
  std::optional<std::int64_t> auxiliary_streams;
  bool sparsity = false;
  bool version_compatible = false;
  std::string hardware_compatibility;
  std::optional<ByteCount> weight_streaming;
  std::string engine_capability;
  bool debuggable = false;
  std::optional<std::int64_t> dla_core;
  bool dla_gpu_fallback = false;
  std::optional<ByteCount> dla_sram;
  std::optional<ByteCount> dla_local_dram;
  std::optional<ByteCount> dla_global_dram;

  // The machine. These may be given to `load` too.
  std::int64_t device = 0;
  std::int64_t threads = 0;
  std::string tensorrt_driver;
  std::vector<std::string> plugins;
  std::int64_t build_timeout = 1800;
  std::string cache_dir;
  std::optional<ByteCount> cache_limit;
  bool no_cache = false;
  bool no_rebuild = false;

  // Looking inside. These change nothing in the program.
  std::string dump_dir;
  std::vector<std::string> dump_after;
};

}  // namespace offramp

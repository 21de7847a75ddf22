#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "precision/packing/moments.h"
#include "support/reflect.h"

// What samples show of a model, and the table that keeps it. docs/precision.md has the format.

namespace offramp::precision {

/// The input of one layer. The vectors have an entry for each channel, or none at all.
struct Activation {
  float range = 0;                  ///< Larger magnitudes are clipped.
  std::vector<float> largest = {};  ///< Magnitudes.
  std::vector<float> mean = {};
  std::vector<float> rms = {};
};

/// Under which a model was seen to be within its bound on the samples.
struct Check {
  std::string precision;
  double max_error = 0;
  bool unsigned_codes = false;  ///< Whether convolutions could read them.
  std::string constants;        ///< A digest of all the weights.
  OFFRAMP_FIELDS(precision, max_error, unsigned_codes, constants);
};

struct Calibration {
  std::string method;
  std::int64_t batches = 0;
  std::string weights = {};                       ///< Their digest, if it is known.
  std::map<std::string, Activation> layers = {};  ///< By the layer's key.

  /// From a cache of TensorRT's, which goes by the names of an ONNX model's tensors.
  std::map<std::string, Activation> tensors = {};

  /// The nodes and inputs that come too close to the end of the 16-bit range.
  std::set<std::string> overflows = {};

  /// The reason, by the key of a node and of a layer.
  std::map<std::string, std::string> kept_in_fp32 = {};
  std::map<std::string, std::string> kept_in_float = {};

  std::optional<Check> check = std::nullopt;

  /// By the layer's key, for packing weights. No table keeps them.
  std::map<std::string, Moments> moments = {};
};

std::string to_table(const Calibration& calibration);
void save(const Calibration& calibration, const std::filesystem::path& path);

/// Takes such a table, or a calibration cache of TensorRT's.
Calibration parse_calibration(std::string_view text);

}  // namespace offramp::precision

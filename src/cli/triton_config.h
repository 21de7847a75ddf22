#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "offramp/offramp.h"

namespace offramp::cli {

struct TritonConfig {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::set<std::string> optional_inputs = {};
  std::int64_t max_batch_size = 0;  ///< 0 if requests are not merged.
  int instances = 1;
  bool has_sequences = false;
};

/// The text of a config.pbtxt. Fails if Triton lacks the type of a port.
std::string to_pbtxt(const TritonConfig& config);

}  // namespace offramp::cli

#pragma once

#include <optional>
#include <string_view>

#include "ir/graph.h"
#include "offramp/options.h"

namespace offramp::precision {

/// What a value of the option `precision` stands for.
struct Mode {
  std::string_view name;
  DType floats;                               ///< What float32 is computed in.
  std::optional<DType> codes = std::nullopt;  ///< What weights are quantized to.
  double tolerance = 0;                       ///< The relative error that is to be expected.
  bool packs_weights = false;                 ///< Whether they alone are quantized.
  std::int64_t block_size = 0;                ///< How many weights share a scale, if not a channel.

  bool quantizes_activations() const { return codes && !packs_weights; }
};

/// Throws OptionError if there is none of that name.
const Mode& find_mode(std::string_view name);

/// The relative error to expect of the narrowest type that the graph computes in.
double tolerance_of(const Graph& graph);

/// Throws OptionError if the options about precision do not go together.
void validate(const Options& options);

}  // namespace offramp::precision

#pragma once

#include "backends/profile.h"

namespace offramp::cuda {

/// One set of sizes at which variants are compared.
struct Sample {
  Bindings sizes;
  bool is_usual = false;  ///< Whether many calls will have just these.
  bool can_run = true;    ///< Whether they are known to suit the model, so that timing is safe.
};

using Samples = std::vector<Sample>;

/// The usual sizes first, and then others that are spread over all the region's ranges.
Samples sample_sizes(const Graph& region, std::span<const Profile> profiles);

/// What is left of them for work that depends only on these symbols.
Samples restricted(const Samples& samples, const std::set<std::string>& symbols);

}  // namespace offramp::cuda

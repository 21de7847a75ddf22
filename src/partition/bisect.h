#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"
#include "ir/extract.h"

namespace offramp {

struct Culprit {
  const Node* node = nullptr;
  std::string message;
};

/// Compiles a part of a region, or throws BuildError.
using TryBuild = std::function<void(std::span<const Node* const>)>;

/// Finds the nodes to blame for `nodes` having failed with `message`. There is at least one.
std::vector<Culprit> find_culprits(std::span<const Node* const> nodes, const std::string& message,
                                   const TryBuild& try_build);

}  // namespace offramp

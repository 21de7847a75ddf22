#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"

namespace offramp {

/// One back end leaves to its rival whatever that takes, whole or in parts. This puts the rival
/// first, while reasons and forced fallbacks keep to the user's order. By default nobody yields.
struct Yielding {
  std::shared_ptr<const Backend> backend = nullptr;
  std::shared_ptr<const Backend> rival = nullptr;
  std::string reason = {};

  /// Whether `asked` gets the node, if no back end before it does.
  Support offer(const Backend& asked, const Node& node, const Symbols& symbols) const;
};

}  // namespace offramp

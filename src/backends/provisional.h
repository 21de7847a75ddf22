#pragma once

namespace offramp {

/// An executable whose quality may depend on the moment at which it was compiled.
class Provisional {
 public:
  virtual ~Provisional() = default;

  /// Whether the GPU was too full for the best choices, so that no cache should keep these.
  virtual bool lacked_memory() const = 0;
};

}  // namespace offramp

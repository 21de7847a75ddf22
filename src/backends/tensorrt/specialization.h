#pragma once

#include <vector>

#include "backends/profile.h"
#include "backends/tensorrt/driver.h"

namespace offramp::tensorrt {

/// Which kernels an engine runs at which sizes. TensorRT for RTX may take seconds to compile those
/// for one shape, so within the user's ranges that is done only ahead, for a few.
class Specialization {
 public:
  Specialization(const Graph& region, const Driver::Info& driver);

  /// The sizes at which to run a new engine, so that no call need compile.
  std::vector<Bindings> sizes_to_prepare(const Profile& profile) const;

  Kernels kernels_at(const Profile& profile, const Bindings& sizes) const;

  /// Whether an engine for this profile runs general kernels at any sizes.
  bool needs_general(const Profile& profile) const;

 private:
  enum class When { Always, Ahead, Never };

  const Graph& region_;
  When when_ = When::Always;
};

}  // namespace offramp::tensorrt

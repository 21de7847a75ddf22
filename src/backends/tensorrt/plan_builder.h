#pragma once

#include "backends/tensorrt/net.h"
#include "backends/tensorrt/tensorrt.h"

namespace offramp::tensorrt {

struct ProfiledPlan {
  Profile profile;
  Bytes plan;
  bool lacked_memory = false;  ///< With more, the builder might make a better one.
};

/// In a child process, if the GPU admits one.
BuildResult run_builder(const BuildRequest& request, const Settings& settings);

/// The shapes that an input of this shape may have.
ProfileShapes shapes_in(const Profile& profile, const Shape& shape);

/// Builds for the first of `candidates` that TensorRT can. If it can for none, throws OptionError
/// where the builder settings are the cause, and else OutOfMemory or BuildError.
ProfiledPlan build_widest(const Graph& region, const Conversion& conversion,
                          const std::vector<Profile>& candidates, const Settings& settings);

}  // namespace offramp::tensorrt

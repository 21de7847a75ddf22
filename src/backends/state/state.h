#pragma once

#include "backends/backend.h"

/// Runs the `Overwrite`s that no other back end does, with the runtime's own means.
namespace offramp::state {

inline constexpr std::string_view kName = "state";

/// `gpu` is the index of the GPU, if that is the `device`.
std::shared_ptr<const Backend> backend(Device device, int gpu);

}  // namespace offramp::state

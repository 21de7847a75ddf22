#pragma once

#include <chrono>

#include "backends/tensorrt/driver.h"

// TensorRT's builder can crash or hang, so it runs in a child process.

namespace offramp::tensorrt {

/// Returns the plan and the timing cache. Throws BuildError if the builder refuses, dies, runs out
/// of time, or infers other output types than the network states, and Unavailable if it cannot
/// start or lacks a setting, and OutOfMemory if the GPU is too full for it.
BuildResult build_plan(const Driver::Info& driver, const BuildRequest& request,
                       std::chrono::seconds limit);

/// The same in this process, with no limit on the time, and no shelter from a crash.
BuildResult build_here(Driver& driver, const BuildRequest& request);

/// The child's side. It serves builds until none has come for a few seconds, and ends the process.
[[noreturn]] void serve_builds(Driver& driver);

}  // namespace offramp::tensorrt

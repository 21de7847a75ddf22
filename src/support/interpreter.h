#pragma once

#include <memory>

namespace offramp {

/// Lets go of Python's lock, if this thread holds it, for as long as the result lives. It is for
/// work that Python reaches by way of another library, since our threads may need that lock.
std::shared_ptr<void> release_interpreter();

/// The Python package says how. Without it there is nothing to release.
void set_interpreter_release(std::shared_ptr<void> (*release)());

}  // namespace offramp

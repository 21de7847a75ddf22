#pragma once

#include "backends/tensorrt/tensorrt.h"
#include "support/json.h"

// What a saved plan records of how it was built, and where that lets it load.

namespace offramp::tensorrt {

/// A JSON object, to which a caller may add.
Json describe_origin(const Settings& settings);

/// Whether a plan of this origin may be loaded. Throws Json::exception on a damaged one.
Support fits_here(const Json& origin, const Settings& settings);

}  // namespace offramp::tensorrt

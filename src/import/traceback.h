#pragma once

#include <string>
#include <string_view>

namespace offramp {

/// The innermost frame of a Python traceback that is not PyTorch's own, as "file.py:12".
std::string location_from_trace(std::string_view trace);

}  // namespace offramp

#pragma once

#include <string_view>

namespace offramp {

/// Returns `json`, unless it nests so deep that copying or printing its value could overflow the
/// stack. Whatever comes from a file passes through here before it is parsed.
std::string_view shallow_json(std::string_view json);

}  // namespace offramp

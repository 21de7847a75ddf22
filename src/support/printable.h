#pragma once

#include <string>
#include <string_view>

namespace offramp {

/// `text` with all that a terminal would obey escaped, but for the ends of lines. JSON stays JSON,
/// with the same value.
std::string printable(std::string_view text);

/// The same for a name, which must not start a line of its own either.
std::string printable_name(std::string_view name);

}  // namespace offramp

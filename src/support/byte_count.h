#pragma once

#include <cstdint>
#include <string_view>

namespace offramp {

/// Reads such as "4096", "512K" or "1.5GiB". A unit counts in 1024s, unless it is kB, MB, GB or TB.
std::uint64_t parse_byte_count(std::string_view text);

}  // namespace offramp

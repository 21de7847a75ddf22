#include "support/byte_count.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "support/error.h"

namespace offramp {

std::uint64_t parse_byte_count(std::string_view text) {
  double count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  std::string unit(end, text.end());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char x) { return std::toupper(x); });
  if (const std::size_t power = std::string_view("KMGT").find(unit[0]); power < 4) {
    unit.erase(0, 1);
    count *= std::pow(unit == "B" ? 1000 : 1024, power + 1);
    if (unit == "IB") unit.clear();
  }
  require(error == std::errc() && (unit.empty() || unit == "B") && count >= 0 && count < 0x1p62,
          "{} is not a size, such as 4096, 512MiB or 2GiB", in_quotes(text));
  return static_cast<std::uint64_t>(count);
}

}  // namespace offramp

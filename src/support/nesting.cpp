#include "support/nesting.h"

#include "support/error.h"

namespace offramp {

std::string_view shallow_json(std::string_view json) {
  constexpr std::ptrdiff_t kMaxDepth = 256;
  std::ptrdiff_t depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (letter == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (letter == '\\') ++at;
    } else if (letter == '[' || letter == '{') {
      require(++depth <= kMaxDepth, "its JSON nests more than {} deep", kMaxDepth);
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  return json;
}

}  // namespace offramp

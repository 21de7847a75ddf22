#include "support/reflect.h"

#include <cctype>

namespace offramp {

std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> names(1);
  for (const char letter : list) {
    if (letter == ',') {
      names.emplace_back();
    } else if (letter != ' ') {
      if (std::isupper(letter) != 0 && !names.back().empty()) names.back() += '_';
      names.back() += static_cast<char>(std::tolower(letter));
    }
  }
  return names;
}

}  // namespace offramp

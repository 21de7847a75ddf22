#pragma once

#include <fmt/format.h>

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "support/arena.h"

namespace offramp {

/// Tells things of one name apart: "a", "a#2", "a#3". It skips a name that is taken already.
class UniqueNames {
 public:
  explicit UniqueNames(std::size_t expected = 0) : taken_(2 * expected, &arena_) {}

  std::string take(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}#{}", stem, ++repeats_[stem] + 1);
    return name;
  }

 private:
  Arena arena_;
  std::pmr::unordered_set<std::string> taken_;
  std::pmr::unordered_map<std::string, int> repeats_{&arena_};
};

}  // namespace offramp

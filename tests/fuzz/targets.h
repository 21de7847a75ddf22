#pragma once

#include <random>
#include <string>
#include <string_view>

#include "support/bytes.h"

namespace offramp::fuzz {

using Random = std::mt19937_64;

/// One parser. To add one, give it a line in targets.cpp and its seeds in seeds.py.
struct Target {
  std::string_view name;
  void (*parse)(const Bytes& input);
  void (*mutate)(std::string& input, Random& random);

  /// False if the parser refuses the input with an Error. Any other exception is a finding.
  bool accepts(std::string_view input) const;
};

const Target& find_target(std::string_view name);

}  // namespace offramp::fuzz

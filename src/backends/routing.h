#pragma once

#include <span>
#include <vector>

#include "support/error.h"

namespace offramp {

/// For each expert of a `RoutedLinear`, the numbers of the pairs that have chosen it.
template <class T>
std::vector<std::vector<std::int64_t>> pairs_by_expert(std::span<const T> choice,
                                                       std::int64_t experts) {
  std::vector<std::vector<std::int64_t>> pairs(experts);
  for (std::int64_t pair = 0; pair < std::ssize(choice); ++pair) {
    require(choice[pair] >= 0 && choice[pair] < static_cast<T>(experts),
            "the index {} is out of range for {} experts", choice[pair], experts);
    pairs[static_cast<std::size_t>(choice[pair])].push_back(pair);
  }
  return pairs;
}

}  // namespace offramp

#pragma once

#include <optional>

#include "ir/graph.h"

namespace offramp::passes {

/// A condition that holds at one place on one axis at most, whatever the other coordinates.
struct OneHot {
  std::int64_t axis = 0;
  std::int64_t place = 0;
  const Value* index = nullptr;  ///< If it is set, its one element is the place, and may be none.
};

/// Finds it in a constant, and in the comparison of a range with an integer.
std::optional<OneHot> find_one_hot(const Value* condition);

}  // namespace offramp::passes

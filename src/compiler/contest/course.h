#pragma once

#include <span>
#include <vector>

#include "backends/profile.h"

namespace offramp {

/// The sizes at which a contest is timed, so that it weighs the whole range.
struct Course {
  /// The typical sizes, and then the others: the ends of each profile.
  std::vector<Bindings> sizes;

  /// Near the typical ones, to find what sizes cost when they are new. Empty if none vary.
  std::vector<Bindings> fresh = {};

  /// How many of a program's early calls bring new sizes, if they come at random.
  double share_of_new = 0;

  /// With `given` as in `first_builds`.
  static Course of(const Graph& graph, std::span<const Profile> given);

  /// For a part of that graph, which may need other symbols.
  Course for_part(const Graph& part) const;
};

/// How many times the elements of `typical` there would be at `sizes`, if each size counts once.
double growth(const Bindings& typical, const Bindings& sizes);

}  // namespace offramp

#pragma once

#include <vector>

#include "ir/graph.h"

namespace offramp {

/// The sizes that one build of a region serves, and those it is tuned for.
struct Profile {
  Bindings min;
  Bindings opt;
  Bindings max;
  OFFRAMP_FIELDS(min, opt, max);

  bool covers(const Bindings& sizes) const;
};

/// The profiles worth building before any call, the widest first: the user's ranges, and wide
/// defaults where there are none. Empty if no sizes were found that meet the model's requirements.
std::vector<Profile> first_profiles(const Graph& region);

/// Profiles that cover `sizes`, the widest first. The last serves those sizes alone.
std::vector<Profile> profiles_around(const Graph& region, const Bindings& sizes);

}  // namespace offramp

#pragma once

#include <span>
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
  bool operator==(const Profile& other) const = default;
};

/// The profiles worth building before any call, the widest first: the user's ranges, and wide
/// defaults where there are none. Empty if no sizes were found that meet the model's requirements.
std::vector<Profile> first_profiles(const Graph& region);

/// The same for each of `given`, but for those that make no difference to this region. One need not
/// hold every symbol. With none given, the one list of `first_profiles`.
std::vector<std::vector<Profile>> first_builds(const Graph& region, std::span<const Profile> given);

/// Profiles that cover `sizes`, the widest first. The last serves those sizes alone.
std::vector<Profile> profiles_around(const Graph& region, const Bindings& sizes);

}  // namespace offramp

#pragma once

#include <optional>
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

  /// How many sets of sizes it covers, at most.
  double count() const;

  bool operator==(const Profile& other) const = default;
};

/// The profiles worth building before any call, the widest first: the user's ranges, and wide
/// defaults where there are none. Empty if no sizes were found that meet the model's requirements.
std::vector<Profile> first_profiles(const Graph& region);

/// The same for each of `given`, but for those that make no difference to this region. One need not
/// hold every symbol. With none given, the one list of `first_profiles`.
std::vector<std::vector<Profile>> first_builds(const Graph& region, std::span<const Profile> given);

/// Whether the sizes meet all that the model requires of them.
bool is_valid(const Graph& region, const Bindings& sizes);

/// The first sizes that the model allows on the way from `start` to `limit`, if any are near.
std::optional<Bindings> first_valid(const Graph& region, Bindings start, const Bindings& limit);

/// The profile's largest sizes, but the model's own limit for each that the user gave no range.
Bindings largest_allowed(const Graph& region, const Profile& profile);

/// Whether the user gave a range for every size.
bool has_stated_ranges(const Graph& region);

/// Profiles that cover `sizes`, the widest first. The last serves those sizes alone.
std::vector<Profile> profiles_around(const Graph& region, const Bindings& sizes);

}  // namespace offramp

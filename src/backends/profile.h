#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace offramp {

class Backend;

/// The sizes that one build of a region serves, and those it is tuned for.
struct Profile {
  Bindings min;
  Bindings opt;
  Bindings max;
  OFFRAMP_FIELDS(min, opt, max);

  bool covers(const Bindings& sizes) const;
  bool operator==(const Profile& other) const = default;
};

/// A back end that gains from knowing each of the user's profiles, and not only their span.
class Profiled {
 public:
  virtual ~Profiled() = default;

  /// Each holds only the symbols that the user has given a range.
  virtual std::shared_ptr<const Backend> with_profiles(std::vector<Profile> profiles) const = 0;
};

/// The profiles worth building before any call, the widest first: the user's ranges, and wide
/// defaults where there are none. Empty if no sizes were found that meet the model's requirements.
std::vector<Profile> first_profiles(const Graph& region);

/// The same for each of `given`, but for those that make no difference to this region. With none
/// given, the one list of `first_profiles`.
std::vector<std::vector<Profile>> first_builds(const Graph& region, std::span<const Profile> given);

/// Profiles that cover `sizes`, the widest first. The last serves those sizes alone.
std::vector<Profile> profiles_around(const Graph& region, const Bindings& sizes);

}  // namespace offramp

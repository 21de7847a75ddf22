#include "compiler/contest/course.h"

#include <algorithm>
#include <cmath>

#include "compiler/contest/seeded_inputs.h"

namespace offramp {
namespace {

constexpr double kEarlyCalls = 1000;
constexpr std::size_t kFreshSizes = 3;

// The far end of a range may take all the memory, and is rarely met.
constexpr double kMaxGrowth = 64;

void add_once(std::vector<Bindings>& all, const Bindings& sizes) {
  if (std::ranges::count(all, sizes) == 0) all.push_back(sizes);
}

/// As near to `end` as is affordable and the model allows.
Bindings near_end(const Graph& graph, const Bindings& typical, Bindings end) {
  const double total = growth(typical, end);
  const double power = total > kMaxGrowth ? std::log(kMaxGrowth) / std::log(total) : 1;
  for (auto& [name, value] : end) {
    const double factor = growth({{name, typical.at(name)}}, {{name, value}});
    if (typical.at(name) == 0) continue;
    value = std::llround(static_cast<double>(typical.at(name)) * std::pow(factor, power));
  }
  return first_valid(graph, end, typical).value_or(typical);
}

/// Walks away from the typical sizes, downwards while there is room.
std::vector<Bindings> fresh_sizes(const Graph& graph, const Profile& profile,
                                  const std::vector<Bindings>& known) {
  std::vector<Bindings> fresh;
  for (const Bindings& end : {known[1 % known.size()], profile.max}) {
    for (Bindings sizes = profile.opt; sizes != end && fresh.size() < kFreshSizes;) {
      for (auto& [name, value] : sizes) {
        const std::int64_t stride = 1 + value / 8;
        value += std::clamp(end.at(name) - value, -stride, stride);
      }
      sizes = first_valid(graph, sizes, end).value_or(end);
      if (std::ranges::count(known, sizes) == 0) add_once(fresh, sizes);
    }
  }
  return fresh;
}

}  // namespace

double growth(const Bindings& typical, const Bindings& sizes) {
  const auto at_least_one = [](std::int64_t size) {
    return std::max(1.0, static_cast<double>(size));
  };
  double factor = 1;
  for (const auto& [name, value] : typical)
    factor *= at_least_one(sizes.at(name)) / at_least_one(value);
  return factor;
}

Course Course::of(const Graph& graph, std::span<const Profile> given) {
  const std::vector<std::vector<Profile>> builds = first_builds(graph, given);
  if (builds.empty()) return {{Bindings()}};
  Course course;
  double choices = 0;
  for (const std::vector<Profile>& candidates : builds) {
    const Profile& profile = candidates[0];
    add_once(course.sizes, profile.opt);
    add_once(course.sizes, near_end(graph, profile.opt, profile.min));
    add_once(course.sizes, near_end(graph, profile.opt, profile.max));
    choices += profile.count();
  }
  course.fresh = fresh_sizes(graph, builds[0][0], course.sizes);
  course.share_of_new = -choices * std::expm1(-kEarlyCalls / choices) / kEarlyCalls;
  return course;
}

Course Course::for_part(const Graph& part) const {
  const Bindings own = typical_sizes(part);
  const auto seen_from_part = [&](const Bindings& whole) {
    Bindings result = own;
    for (auto& [name, value] : result) value = whole.contains(name) ? whole.at(name) : value;
    return result;
  };
  Course course = {.share_of_new = share_of_new};
  for (const Bindings& each : sizes) add_once(course.sizes, seen_from_part(each));
  for (const Bindings& each : fresh) {
    const Bindings seen = seen_from_part(each);
    if (std::ranges::count(course.sizes, seen) == 0) add_once(course.fresh, seen);
  }
  return course;
}

}  // namespace offramp

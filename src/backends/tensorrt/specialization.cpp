#include "backends/tensorrt/specialization.h"

#include <algorithm>

#include "backends/tensorrt/fences.h"

namespace offramp::tensorrt {
namespace {

// A range of so few shapes is prepared whole.
constexpr double kFewShapes = 8;

std::vector<Bindings> every_size_in(const Profile& profile) {
  std::vector<Bindings> all = {profile.min};
  for (const auto& [name, largest] : profile.max) {
    for (Bindings sizes : std::vector(all)) {
      while (++sizes[name] <= largest) all.push_back(sizes);
    }
  }
  return all;
}

}  // namespace

Specialization::Specialization(const Graph& region, const Driver::Info& driver) : region_(region) {
  if (!driver.is_rtx) return;
  if (has_stated_ranges(region)) when_ = When::Ahead;
  if (!may_specialize(region)) when_ = When::Never;
}

std::vector<Bindings> Specialization::sizes_to_prepare(const Profile& profile) const {
  std::vector<Bindings> sizes = {profile.opt};
  if (when_ != When::Ahead) return sizes;
  for (const Bindings& other :
       needs_general(profile) ? std::vector{profile.min} : every_size_in(profile)) {
    if (other != profile.opt && is_valid(region_, other)) sizes.push_back(other);
  }
  return sizes;
}

Kernels Specialization::kernels_at(const Profile& profile, const Bindings& sizes) const {
  const auto is_at = [&](const Bindings& point) {
    return Profile{point, point, point}.covers(sizes);
  };
  const bool is_prepared = when_ == When::Ahead && (is_at(profile.opt) || is_at(profile.min));
  return needs_general(profile) && !is_prepared ? Kernels::General : Kernels::ForEachShape;
}

bool Specialization::needs_general(const Profile& profile) const {
  return when_ == When::Never || (when_ == When::Ahead && profile.count() > kFewShapes);
}

}  // namespace offramp::tensorrt

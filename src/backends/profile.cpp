#include "backends/profile.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace offramp {
namespace {

/// Defaults for a symbol with no range from the user.
struct Guess {
  std::int64_t opt;
  std::int64_t max;
};

constexpr Guess kBatchGuess = {.opt = 1, .max = 64};
constexpr Guess kOtherGuess = {.opt = 128, .max = 1024};

// How far from a guess to look for sizes that the model allows, such as multiples of 32.
constexpr std::int64_t kSearchDistance = 256;

// TensorRT counts the elements of some tensors in 32 bits.
constexpr std::int64_t kMaxElements = kMaxExtent;

/// Whether the user has bounded it, and not merely named its usual value.
bool is_given(const Range& range) { return range.opt && range.max < kMaxExtent; }

bool fits(const Graph& region, const Bindings& sizes) {
  try {
    return std::ranges::all_of(region.nodes(), [&](const Node& node) {
      return std::ranges::all_of(node.outputs, [&](const Value* output) {
        return element_count(evaluate(output->shape(), sizes)) <= kMaxElements;
      });
    });
  } catch (const Error&) {
    return false;
  }
}

/// Pulls both ends of `wanted` towards its optimum until the model allows them.
Profile made_valid(const Graph& region, Profile wanted) {
  while (!fits(region, wanted.max)) {
    const Bindings before = wanted.max;
    for (auto& [name, value] : wanted.max) {
      if (!is_given(region.symbols().ranges().at(name)))
        value = std::max(value / 2, wanted.opt.at(name));
    }
    if (wanted.max == before) break;
  }
  return {first_valid(region, wanted.min, wanted.opt).value_or(wanted.opt), wanted.opt,
          first_valid(region, wanted.max, wanted.opt).value_or(wanted.opt)};
}

bool is_batch(const Graph& region, const std::string& name) {
  return std::ranges::any_of(region.inputs(), [&](const Value* input) {
    return input->rank() > 1 && input->shape()[0].as_symbol() == name;
  });
}

/// Sizes that keep growing then cost one build each time they double.
std::int64_t room_above(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size) + 1));
}

Profile guessed(const Graph& region) {
  Profile profile;
  for (const std::string& name : region.free_symbols()) {
    const Range& range = region.symbols().ranges().at(name);
    const Guess guess = is_batch(region, name) ? kBatchGuess : kOtherGuess;
    const auto allowed = [&](std::int64_t value) {
      return std::clamp(value, range.min, range.max);
    };
    const std::int64_t opt = profile.opt[name] = range.opt.value_or(allowed(guess.opt));
    profile.min[name] = is_given(range) ? range.min : std::min(opt, allowed(1));
    profile.max[name] =
        is_given(range) ? range.max : allowed(opt > guess.max ? room_above(opt) : guess.max);
  }
  return profile;
}

std::vector<Profile> wide_then_exact(const Graph& region, const Profile& wanted) {
  const Profile wide = made_valid(region, wanted);
  if (wide.min == wide.max) return {wide};
  return {wide, {wide.opt, wide.opt, wide.opt}};
}

std::vector<Profile> candidates_for(const Graph& region, Profile wanted) {
  std::optional<Bindings> opt = first_valid(region, wanted.opt, wanted.max);
  if (!opt) opt = first_valid(region, wanted.opt, wanted.min);
  if (!opt) return {};
  wanted.opt = *opt;
  return wide_then_exact(region, wanted);
}

}  // namespace

bool Profile::covers(const Bindings& sizes) const {
  return std::ranges::all_of(opt, [&](const auto& entry) {
    const std::string& name = entry.first;
    return min.at(name) <= sizes.at(name) && sizes.at(name) <= max.at(name);
  });
}

double Profile::count() const {
  double choices = 1;
  for (const auto& [name, low] : min) choices *= static_cast<double>(max.at(name) - low + 1);
  return choices;
}

bool is_valid(const Graph& region, const Bindings& sizes) {
  try {
    return region.symbols().first_broken(sizes) == nullptr;
  } catch (const Error&) {
    return false;  // A division by zero or an overflow.
  }
}

std::optional<Bindings> first_valid(const Graph& region, Bindings start, const Bindings& limit) {
  for (std::int64_t distance = 0; distance <= kSearchDistance; ++distance) {
    if (is_valid(region, start)) return start;
    for (auto& [name, value] : start)
      value += std::clamp<std::int64_t>(limit.at(name) - value, -1, 1);
  }
  return std::nullopt;
}

Bindings largest_allowed(const Graph& region, const Profile& profile) {
  Bindings largest = profile.max;
  for (auto& [name, value] : largest) {
    const Range& range = region.symbols().ranges().at(name);
    if (!is_given(range)) value = range.max;
  }
  return largest;
}

bool has_stated_ranges(const Graph& region) {
  return std::ranges::all_of(region.free_symbols(), [&](const std::string& name) {
    return is_given(region.symbols().ranges().at(name));
  });
}

std::vector<Profile> first_profiles(const Graph& region) {
  return candidates_for(region, guessed(region));
}

std::vector<std::vector<Profile>> first_builds(const Graph& region,
                                               std::span<const Profile> given) {
  std::vector<std::vector<Profile>> builds;
  const auto add = [&](std::vector<Profile> candidates) {
    if (candidates.empty() || std::ranges::count(builds, candidates) > 0) return;
    builds.push_back(std::move(candidates));
  };
  if (given.empty()) add(first_profiles(region));
  for (const Profile& profile : given) {
    Profile wanted = guessed(region);
    for (auto& [name, value] : wanted.opt) {
      if (!profile.opt.contains(name)) continue;
      value = profile.opt.at(name);
      wanted.min[name] = profile.min.at(name);
      wanted.max[name] = profile.max.at(name);
    }
    add(candidates_for(region, wanted));
  }
  return builds;
}

std::vector<Profile> profiles_around(const Graph& region, const Bindings& sizes) {
  Profile wanted = guessed(region);
  for (auto& [name, value] : wanted.opt) {
    value = sizes.at(name);
    wanted.min[name] = std::min(wanted.min[name], value);
    if (value > wanted.max[name]) {
      wanted.max[name] = std::min(room_above(value), region.symbols().ranges().at(name).max);
    }
  }
  return wide_then_exact(region, wanted);
}

}  // namespace offramp

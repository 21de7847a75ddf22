#include "compiler/options/profiles.h"

#include <algorithm>
#include <ranges>

namespace offramp {
namespace {

void validate_range(const std::string& name, const ShapeRange& range) {
  const auto& [min, opt, max] = range;
  const auto ordered = [](const Dims& low, const Dims& high) {
    return std::ranges::equal(low, high, std::less_equal());
  };
  if (!ordered(Dims(min.size(), 0), min) || !ordered(min, opt) || !ordered(opt, max) ||
      !ordered(max, Dims(max.size(), kMaxExtent))) {
    fail<OptionError>(
        "the shapes of {} are {}, {} and {}, but must have one rank and ascend from 0",
        in_quotes(name), min, opt, max);
  }
}

/// Each profile, with the `shapes` that hold in all.
std::vector<ShapeRanges> whole_profiles(const Options& options) {
  std::vector<ShapeRanges> profiles = options.profiles;
  if (profiles.empty() && !options.shapes.empty()) profiles.emplace_back();
  for (ShapeRanges& profile : profiles)
    profile.insert(options.shapes.begin(), options.shapes.end());
  return profiles;
}

/// Narrows the profile to what `given` allows on one axis.
void bound_axis(Profile& profile, const Graph& graph, const Value& input, std::size_t axis,
                const ShapeRange& given) {
  const Size& extent = input.shape()[axis];
  const std::string place = fmt::format("axis {} of input {}", axis, in_quotes(input.name));
  if (extent.is_constant() && extent.constant() != given.opt[axis]) {
    fail<OptionError>("the model fixes {} at {}, so it cannot be {}", place, extent,
                      given.opt[axis]);
  }
  const std::optional<std::string> name = extent.as_symbol();
  if (!name) return;
  const Range& range = graph.symbols().ranges().at(*name);
  std::int64_t& min = profile.min.try_emplace(*name, range.min).first->second;
  std::int64_t& max = profile.max.try_emplace(*name, range.max).first->second;
  if (given.min[axis] > max || given.max[axis] < min) {
    fail<OptionError>("a profile gives {} {}..{}, but there its size {} must lie in {}..{}", place,
                      given.min[axis], given.max[axis], in_quotes(*name), min, max);
  }
  min = std::max(min, given.min[axis]);
  max = std::min(max, given.max[axis]);
  std::int64_t& usual = profile.opt.try_emplace(*name, given.opt[axis]).first->second;
  usual = std::clamp(usual, min, max);
}

}  // namespace

void validate_profiles(const Options& options) {
  for (const auto& [name, range] : options.shapes) validate_range(name, range);
  for (std::size_t index = 0; index < options.profiles.size(); ++index) {
    const ShapeRanges& profile = options.profiles[index];
    const ShapeRanges& first = options.profiles[0];
    if (profile.empty()) fail<OptionError>("profiles: profile {} is empty", index + 1);
    if (!std::ranges::equal(std::views::keys(profile), std::views::keys(first))) {
      fail<OptionError>(
          "profiles must name the same inputs, but the first has {} and profile {} has {}\n"
          "  hint: give an input one range, or one for each profile",
          std::views::keys(first), index + 1, std::views::keys(profile));
    }
    for (const auto& [name, range] : profile) {
      validate_range(name, range);
      if (range.opt.size() != first.at(name).opt.size()) {
        fail<OptionError>("the profiles give {} different ranks", in_quotes(name));
      }
      if (options.shapes.contains(name)) {
        fail<OptionError>("{} is in both shapes and profiles", in_quotes(name));
      }
    }
  }
  if (options.grow_profiles && whole_profiles(options).empty()) {
    fail<OptionError>("grow_profiles needs shapes or profiles; with neither, any shape runs");
  }
}

void add_range(Options& options, const std::string& input, const ShapeRange& range) {
  std::vector<ShapeRanges>& profiles = options.profiles;
  const auto append = [&](const ShapeRange& next) {
    auto lacking = std::ranges::find_if(profiles, [&](auto& one) { return !one.contains(input); });
    (lacking == profiles.end() ? profiles.emplace_back() : *lacking)[input] = next;
  };
  if (const auto only = options.shapes.extract(input)) append(only.mapped());
  if (!profiles.empty() && profiles[0].contains(input)) return append(range);
  options.shapes[input] = range;
}

ShapeRanges spanning_ranges(const Options& options) {
  ShapeRanges spans;
  for (const ShapeRanges& profile : whole_profiles(options)) {
    for (const auto& [name, range] : profile) {
      ShapeRange& span = spans.try_emplace(name, range).first->second;
      for (std::size_t axis = 0; axis < range.opt.size(); ++axis) {
        span.min[axis] = std::min(span.min[axis], range.min[axis]);
        span.max[axis] = std::max(span.max[axis], range.max[axis]);
      }
    }
  }
  if (options.grow_profiles) {
    for (auto& [name, span] : spans) span.max.clear();
  }
  return spans;
}

std::vector<Profile> profiles_of(const Graph& graph, const Options& options) {
  std::vector<Profile> profiles;
  if (options.profiles.empty() && !options.grow_profiles) return profiles;
  for (const ShapeRanges& given : whole_profiles(options)) {
    Profile& profile = profiles.emplace_back();
    for (const Value* input : graph.inputs()) {
      const auto range = given.find(input->name);
      if (range == given.end() || range->second.opt.size() != input->shape().size()) continue;
      for (std::size_t axis = 0; axis < input->shape().size(); ++axis) {
        bound_axis(profile, graph, *input, axis, range->second);
      }
    }
  }
  return profiles;
}

std::vector<ShapeRanges> allowed_profiles(const Options& options) {
  return options.grow_profiles ? std::vector<ShapeRanges>() : options.profiles;
}

}  // namespace offramp

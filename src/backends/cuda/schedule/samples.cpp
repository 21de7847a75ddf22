#include "backends/cuda/schedule/samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace offramp::cuda {
namespace {

constexpr int kSpread = 24;
constexpr int kMaxNudges = 1024;

// Stand for the least, the usual and a large value of a size that only running can tell.
constexpr std::array<std::int64_t, 3> kUnknownSizes = {1, 64, 4096};

// Sizes are also looked at this many times beyond their profile, within their bounds: each, and all
// together.
constexpr double kFar = 32;
constexpr double kFarInAll = 1024;

/// Raises symbols, in turn, until the model's requirements hold.
std::optional<Bindings> nudged(Bindings sizes, const Symbols& symbols) {
  try {
    for (int nudge = 0; nudge < kMaxNudges; ++nudge) {
      const Requirement* broken = symbols.first_broken(sizes);
      if (broken == nullptr) return sizes;
      const std::set<std::string> names = broken->symbols();
      if (names.empty()) break;
      const std::string& name = *std::next(names.begin(), nudge % std::ssize(names));
      if (++sizes.at(name) > symbols.ranges().at(name).max) break;
    }
  } catch (const Error&) {
    return std::nullopt;  // A division by zero or an overflow.
  }
  return std::nullopt;
}

/// A point of a sequence that fills the profile evenly. Kernels differ most among small sizes, so
/// two points in three are spread by ratios.
Bindings point_in(const Profile& profile, int number) {
  Bindings sizes;
  double stride = 1;
  for (const auto& [name, largest] : profile.max) {
    stride /= sizes.empty() ? std::numbers::phi
                            : std::numbers::sqrt2 + 0.01 * static_cast<double>(sizes.size());
    const double share = std::fmod(0.5 + number * stride, 1);
    const auto high = static_cast<double>(largest);
    const double low = std::min(std::max(static_cast<double>(profile.min.at(name)), 1.0), high);
    const bool by_ratios = number % 3 != 0 && low > 0;
    sizes[name] =
        std::llround(by_ratios ? low * std::pow(high / low, share) : std::lerp(low, high, share));
  }
  return sizes;
}

Bindings far_beyond(const Profile& profile, const Symbols& symbols) {
  const double growth =
      std::min(kFar, std::pow(kFarInAll, 1 / static_cast<double>(profile.max.size())));
  Bindings far = profile.max;
  for (auto& [name, value] : far) {
    const std::int64_t most = std::min(symbols.ranges().at(name).max, kMaxExtent);
    value = std::min<std::int64_t>(std::llround(static_cast<double>(value) * growth), most);
  }
  return far;
}

/// Adds the symbols that it lacks.
void complete(Profile& profile, const Symbols& symbols) {
  for (const auto& [name, range] : symbols.ranges()) {
    const std::array points = {&profile.min, &profile.opt, &profile.max};
    for (std::size_t index = 0; index < points.size(); ++index) {
      points[index]->try_emplace(name, std::clamp(kUnknownSizes[index], range.min, range.max));
    }
  }
}

}  // namespace

Samples sample_sizes(const Graph& region, std::span<const Profile> profiles) {
  const Symbols& symbols = region.symbols();
  std::vector<Profile> spans;
  for (const std::vector<Profile>& builds : first_builds(region, profiles))
    spans.push_back(builds[0]);
  const auto finds_sizes = [](const Node& node) { return !node.defined_symbols().empty(); };
  const bool can_run = !spans.empty() && std::ranges::none_of(region.nodes(), finds_sizes);
  if (spans.empty()) spans.emplace_back();

  Samples samples;
  const auto add = [&](const Bindings& sizes, bool is_usual) {
    const std::optional<Bindings> valid = can_run ? nudged(sizes, symbols) : sizes;
    if (valid) samples.push_back({*valid, is_usual, can_run});
  };
  for (Profile& span : spans) {
    if (!can_run) complete(span, symbols);
    add(span.opt, /*is_usual=*/true);
    // A decoder runs at both.
    if (span.opt.size() == 1) add(span.min, /*is_usual=*/true);
  }
  for (const Profile& span : spans) {
    if (span.min == span.max) continue;
    const Bindings far = far_beyond(span, symbols);
    for (const Bindings& corner : {span.min, span.max, far}) add(corner, /*is_usual=*/false);
    for (int number = 0; number < kSpread; ++number)
      add(point_in(span, number), /*is_usual=*/false);
  }
  return samples;
}

Samples restricted(const Samples& samples, const std::set<std::string>& symbols) {
  Samples left;
  for (Sample sample : samples) {
    std::erase_if(sample.sizes, [&](const auto& entry) { return !symbols.contains(entry.first); });
    if (std::ranges::count(left, sample.sizes, &Sample::sizes) == 0)
      left.push_back(std::move(sample));
  }
  return left;
}

}  // namespace offramp::cuda

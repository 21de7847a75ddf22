#include "backends/cuda/schedule/spares.h"

#include <algorithm>
#include <set>

#include "backends/profile.h"

namespace offramp::cuda {
namespace {

/// The least and the largest sizes that a region is likely to meet.
std::array<Bindings, 2> extreme_sizes(const Graph& graph) {
  constexpr std::int64_t kLarge = 64;
  const std::vector<Profile> profiles = first_profiles(graph);
  std::array<Bindings, 2> extremes;
  if (!profiles.empty()) extremes = {profiles[0].min, profiles[0].max};
  for (const auto& [name, range] : graph.symbols().ranges()) {
    extremes[0].try_emplace(name, std::max<std::int64_t>(range.min, 1));
    extremes[1].try_emplace(name, std::clamp(kLarge, range.min, range.max));
  }
  return extremes;
}

}  // namespace

Kernels spare_kernels(const Schedule& schedule, const Kernels& kept) {
  if (schedule.graph().free_symbols().empty() && !schedule.waits) return {};
  const std::array<Bindings, 2> extremes = extreme_sizes(schedule.graph());
  std::set<std::shared_ptr<Kernel>> saved(kept.begin(), kept.end());
  Kernels spares;
  for (const Task& task : schedule.tasks) {
    const auto at_least = task.ranking(extremes[0]);
    std::vector<std::size_t> general;
    for (const auto& [estimate, way] : task.ranking(extremes[1])) {
      if (std::ranges::count(at_least, way, &std::pair<double, std::size_t>::second) > 0) {
        general.push_back(way);
      }
    }
    const auto is_saved = [&](std::size_t way) {
      const Kernels& needed = task.method(way).kernels;
      return std::ranges::all_of(needed,
                                 [&](const auto& kernel) { return saved.contains(kernel); });
    };
    const auto is_ready = [&](std::size_t way) { return task.is_made(way) && is_saved(way); };
    if (general.empty() || std::ranges::any_of(general, is_ready)) continue;
    for (const auto& kernel : task.method(general[0]).kernels) {
      if (saved.insert(kernel).second) spares.push_back(kernel);
    }
  }
  return spares;
}

}  // namespace offramp::cuda

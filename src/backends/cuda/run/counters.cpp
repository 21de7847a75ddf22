#include "backends/cuda/run/counters.h"

#include <algorithm>

namespace offramp::cuda {
namespace {

bool needs_counters(const Schedule& schedule) {
  for (const Task& task : schedule.tasks) {
    for (const Variant& variant : task.variants) {
      for (const Command& command : variant.commands) {
        const auto* launch = std::get_if<Launch>(&command);
        if (launch != nullptr && launch->workspace) return true;
      }
    }
  }
  return std::ranges::any_of(schedule.bodies(),
                             [](const Schedule* body) { return needs_counters(*body); });
}

}  // namespace

std::shared_ptr<void> create_counters(const LoadedSchedule& loaded) {
  if (!needs_counters(loaded.schedule())) return nullptr;
  Gpu& gpu = loaded.gpu();
  const auto current = gpu.make_current();
  const std::vector<std::uint32_t> zeros(Launch::kCounters);
  const std::size_t bytes = std::span(zeros).size_bytes();
  std::shared_ptr<void> counters = gpu.allocate(bytes);
  const std::shared_ptr<void> stream = gpu.create_stream();
  gpu.copy(counters.get(), zeros.data(), bytes, stream.get());
  gpu.synchronize(stream.get());
  return counters;
}

}  // namespace offramp::cuda

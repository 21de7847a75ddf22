#include "backends/cuda/run/loaded_schedule.h"

#include "backends/cuda/run/sized_variant.h"

namespace offramp::cuda {
namespace {

constexpr std::size_t kPreparingThreads = 4;  // Each needs a handle of cuDNN's.

using Problems = std::vector<std::pair<const LibraryCall*, const Bindings*>>;

void collect_problems(const Schedule& schedule, Problems& problems) {
  for (const Task& task : schedule.tasks) {
    for (const Variant& variant : task.variants) {
      for (const Bindings& sizes : variant.prepared)
        problems.emplace_back(variant.library_call(), &sizes);
    }
  }
  for (const Schedule* body : schedule.bodies()) collect_problems(*body, problems);
}

}  // namespace

LoadedSchedule::LoadedSchedule(const Schedule& schedule, Gpu& gpu)
    : schedule_(schedule), gpu_(gpu), table_(schedule) {
  for (const Step& step : schedule.steps)
    trace_names_.push_back(fmt::to_string(fmt::join(step.nodes, " + ")));
  constants_ = make_constants(*this);
  for (const Schedule* body : schedule.bodies()) bodies_.emplace_back(*body, gpu);
}

const LoadedSchedule* LoadedSchedule::find(const Schedule& schedule) const {
  if (&schedule == &schedule_) return this;
  for (const LoadedSchedule& body : bodies_) {
    if (const LoadedSchedule* found = body.find(schedule)) return found;
  }
  return nullptr;
}

void* LoadedSchedule::constant(std::size_t index) const {
  return constants_[index] != nullptr ? constants_[index]->data() : nullptr;
}

std::future<void> prepare_in_background(const Schedule& schedule, Gpu& gpu) {
  return std::async(std::launch::async, [&schedule, &gpu] {
    Problems problems;
    collect_problems(schedule, problems);
    std::vector<std::future<void>> threads;
    for (std::size_t first = 0; first < std::min(problems.size(), kPreparingThreads); ++first) {
      threads.push_back(std::async(std::launch::async, [&, first] {
        const auto current = gpu.make_current();
        for (std::size_t index = first; index < problems.size(); index += kPreparingThreads) {
          find_algorithm(*problems[index].first, *problems[index].second);
        }
      }));
    }
    for (const auto& kernel : schedule.kernels()) kernel->load(gpu);
    for (std::future<void>& thread : threads) thread.get();
  });
}

}  // namespace offramp::cuda

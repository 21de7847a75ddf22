#include "backends/cuda/run/loaded_schedule.h"

namespace offramp::cuda {

LoadedSchedule::LoadedSchedule(const Schedule& schedule, Gpu& gpu)
    : schedule_(schedule), gpu_(gpu), table_(schedule) {
  for (const Step& step : schedule.steps)
    trace_names_.push_back(fmt::to_string(fmt::join(step.nodes, " + ")));
  constants_ = make_constants(*this);
  for (const Schedule* body : schedule.bodies()) bodies_.emplace_back(*body, gpu);
}

void LoadedSchedule::adopt(const std::shared_ptr<const Repertoire>& repertoire) {
  repertoire_ = repertoire;
  for (LoadedSchedule& body : bodies_) body.adopt(repertoire);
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

std::future<std::shared_ptr<const Repertoire>> prepare_in_background(const Schedule& schedule,
                                                                     Gpu& gpu) {
  return std::async(std::launch::async, [&schedule, &gpu] {
    auto choosing = std::async(std::launch::async,
                               [&] { return std::make_shared<const Repertoire>(schedule, gpu); });
    for (const auto& kernel : schedule.kernels()) kernel->load(gpu);
    return choosing.get();
  });
}

}  // namespace offramp::cuda

#include "backends/cuda/run/body_site.h"

#include "backends/cuda/run/loaded_schedule.h"

namespace offramp::cuda {

BodySite::BodySite(Site& outer, const Schedule& body, std::vector<void*> inputs,
                   std::vector<void*> outputs, std::size_t first_part)
    : Site(*outer.loaded.find(body), outer.sizes, outer.stream),
      outer_(outer),
      schedule_(body),
      first_part_(first_part),
      addresses_(std::move(inputs)) {
  counters = outer.counters;
  addresses_.insert(addresses_.end(), outputs.begin(), outputs.end());
  std::size_t part = first_part;
  for (const std::size_t bytes : loaded.table().slot_bytes(sizes))
    addresses_.push_back(outer.workspace(bytes, part++));

  // It is kept for one set of sizes.
  using Bodies = std::map<const Schedule*, Kept>;
  if (!outer.kept().has_value()) outer.kept() = Bodies();
  kept_ = &std::any_cast<Bodies&>(outer.kept())[&body];
  kept_->variants.resize(body.tasks.size());
  kept_->steps.resize(body.steps.size());
}

void BodySite::run() {
  stream = outer_.stream;
  is_captured = outer_.is_captured;
  is_dry = outer_.is_dry;
  for (step_ = 0; step_ < schedule_.steps.size(); ++step_) {
    const std::size_t task = schedule_.steps[step_].task;
    std::optional<SizedVariant>& chosen = kept_->variants[task];
    if (!chosen) chosen = SizedVariant::best_of(schedule_.tasks[task], sizes, loaded);
    chosen->enqueue(*this);
  }
}

void* BodySite::address(Operand operand) {
  const Place& place = schedule_.steps[step_].operands[operand];
  return place.memory == Memory::Constant ? loaded.constant(place.index)
                                          : addresses_[loaded.table().position(place)];
}

void* BodySite::workspace(std::size_t bytes, std::size_t part) {
  return outer_.workspace(bytes, first_part_ + schedule_.slots + part);
}

}  // namespace offramp::cuda

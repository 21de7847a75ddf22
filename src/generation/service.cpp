#include "generation/service.h"

#include <numeric>

namespace offramp::generation {

Service::Service(std::shared_ptr<const Model> model, std::optional<std::int64_t> cache_tokens)
    : model_(std::move(model)), cache_tokens_(cache_tokens) {
  // One that was built for another machine may only be meant to be saved.
  if (targets_this_machine(model_->step->options())) engine();
}

std::shared_ptr<Engine> Service::engine() {
  const std::scoped_lock lock(mutex_);
  if (!engine_ || !engine_->is_in_this_process()) engine_ = Engine::start(model_, cache_tokens_);
  return engine_;
}

void Service::stop() {
  const std::scoped_lock lock(mutex_);
  if (engine_ && engine_->is_in_this_process()) engine_->stop();
}

std::vector<LayerTime> profile_step(const Model& model, std::int64_t sequences, std::int64_t tokens,
                                    std::int64_t length) {
  require(!model.encoder && sequences >= 1 && sequences <= model.seats && tokens >= 1 &&
              tokens <= length && length <= model.facts.max_length,
          "no step of this model can be profiled at those sizes");
  Stepper stepper(model);
  Ids pages(pages_for(length));
  stepper.grow_to(sequences * std::ssize(pages));
  Feed feed;
  for (std::int32_t seat = 0; seat < sequences; ++seat) {
    std::iota(pages.begin(), pages.end(), seat * std::ssize(pages));
    feed.add({Ids(tokens), length - tokens, pages}, {.seat = seat, .mark_row = seat});
  }
  std::vector<std::vector<LayerTime>> regions;
  stepper.launch(feed, &regions);
  std::vector<LayerTime> times;
  for (const auto& region : regions) times.insert(times.end(), region.begin(), region.end());
  return times;
}

}  // namespace offramp::generation

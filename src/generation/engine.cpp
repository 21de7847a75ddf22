#include "generation/engine.h"

namespace offramp::generation {

std::shared_ptr<Engine> Engine::start(std::shared_ptr<const Model> model,
                                      std::optional<std::int64_t> cache_tokens) {
  const auto destroy = [](const Engine* engine) {
    if (engine->is_in_this_process()) delete engine;
  };
  return {new Engine(std::move(model), cache_tokens), destroy};
}

Engine::Engine(std::shared_ptr<const Model> model, std::optional<std::int64_t> cache_tokens)
    : model_(std::move(model)),
      scheduler_(*model_, cache_tokens),
      usage_(scheduler_.usage()),
      thread_([this] { work(); }) {}

void Engine::stop() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_stopped_, true)) return;
  lock.unlock();
  has_news_.notify_one();
  has_turned_.notify_all();
  thread_.join();
}

void Engine::expect_room_for(const Request& request) const {
  require(request.all_pages() <= scheduler_.capacity(),
          "it needs a cache of {} tokens, and can never fit in this one of {}\n"
          "  hint: ask for fewer new tokens, or raise cache_tokens",
          request.all_pages() * kPageLength, scheduler_.capacity() * kPageLength);
}

std::vector<std::shared_ptr<Channel>> Engine::submit(std::vector<Request> requests,
                                                     bool are_streamed) {
  std::vector<std::shared_ptr<Channel>> channels;
  std::vector<std::shared_ptr<Sequence>> sequences;
  for (Request& request : requests) {
    channels.push_back(std::make_shared<Channel>(are_streamed));
    sequences.push_back(std::make_shared<Sequence>(*model_, std::move(request), channels.back()));
  }
  const std::scoped_lock lock(mutex_);
  require(!is_stopped_, "the generator has stopped, since the process is ending");
  std::ranges::move(sequences, std::back_inserter(arrivals_));
  is_idle_ = false;
  has_news_.notify_one();
  return channels;
}

Generator::Usage Engine::usage() {
  std::unique_lock lock(mutex_);
  // The turn that is under way may have begun before.
  has_turned_.wait(lock,
                   [&, due = turns_ + 2] { return is_idle_ || is_stopped_ || turns_ >= due; });
  return usage_;
}

void Engine::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_news_.wait(lock, [&] { return is_stopped_ || !is_idle_; });
    if (is_stopped_) return;
    for (auto& sequence : std::exchange(arrivals_, {})) scheduler_.add(std::move(sequence));
    lock.unlock();
    {
      const ForkGuard whole_step;
      scheduler_.advance();
    }
    lock.lock();
    usage_ = scheduler_.usage();
    is_idle_ = scheduler_.is_idle() && arrivals_.empty();
    ++turns_;
    has_turned_.notify_all();
  }
}

}  // namespace offramp::generation

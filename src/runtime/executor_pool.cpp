#include "runtime/executor_pool.h"

#include <algorithm>

namespace offramp {

std::unique_ptr<Executor> ExecutorPool::take(std::optional<Stream> home) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(idle_, home, &Idle::home);
  std::unique_ptr<Executor> executor;
  if (found == idle_.end()) {
    executor = std::make_unique<Executor>(plan_, settings_);
  } else {
    executor = std::move(found->executor);
    idle_.erase(found);
  }
  capacity_ = std::max(capacity_, ++lent_);
  return executor;
}

void ExecutorPool::give_back(Idle idle) {
  std::list<Idle> surplus;  // Destroyed once the lock is released.
  const std::scoped_lock lock(mutex_);
  --lent_;
  idle_.push_front(std::move(idle));
  if (idle_.size() > capacity_) surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
}

std::shared_ptr<Executor> ExecutorPool::borrow(std::optional<Stream> stream) {
  const std::optional<Stream> home = plan_->graph->states().empty() ? stream : std::nullopt;
  const std::shared_ptr<Executor> executor(
      take(home).release(), [self = shared_from_this(), home](Executor* returned) {
        self->give_back({home, std::unique_ptr<Executor>(returned)});
      });
  executor->switch_stream(stream);
  return executor;
}

}  // namespace offramp

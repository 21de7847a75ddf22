#include "runtime/executor_pool.h"

#include <algorithm>
#include <utility>

namespace offramp {

ExecutorPool::ExecutorPool(std::shared_ptr<const Plan> plan, Executor::Settings settings,
                           std::unique_ptr<Executor> prepared)
    : settings_(std::move(settings)),
      has_state_(!plan->graph->states().empty()),
      plan_(std::move(plan)),
      prepared_(std::move(prepared)) {}

// What was lent when the process forked never comes back. Its state is that of the last whole call.
void ExecutorPool::forget_other_threads() {
  forks_ = fork_count();
  if (std::exchange(lent_, 0) == 0 || !has_state_) return;
  idle_.push_front({std::nullopt, std::make_unique<Executor>(plan_, settings_)});
  idle_.front().executor->inherit_state(*last_lent_);
}

std::unique_ptr<Executor> ExecutorPool::take(std::optional<Stream> home) {
  std::unique_lock lock(mutex_);
  if (forks_ != fork_count()) forget_other_threads();
  while (has_state_ && lent_ > 0) {
    const unsigned seen = returns_;
    lock.unlock();
    returns_.wait(seen);
    lock.lock();
  }
  const auto found = std::ranges::find(idle_, home, &Idle::home);
  std::unique_ptr<Executor> executor;
  if (found == idle_.end()) {
    executor = prepared_ ? std::move(prepared_) : std::make_unique<Executor>(plan_, settings_);
  } else {
    executor = std::move(found->executor);
    idle_.erase(found);
  }
  capacity_ = std::max(capacity_, ++lent_);
  last_lent_ = executor.get();
  return executor;
}

void ExecutorPool::give_back(Idle idle, std::uint64_t forks) {
  std::list<Idle> surplus;  // Destroyed once the lock is released.
  const std::scoped_lock lock(mutex_);
  if (forks != forks_) return;
  --lent_;
  idle_.push_front(std::move(idle));
  ++returns_;
  if (has_state_) returns_.notify_all();
  if (idle_.size() > capacity_) surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
}

std::shared_ptr<Status> ExecutorPool::status_of_this_thread() {
  thread_local const std::shared_ptr<void> life = std::make_shared<char>();
  const std::scoped_lock lock(mutex_);
  if (const auto found = statuses_.find(life); found != statuses_.end()) return found->second;
  std::erase_if(statuses_, [](const auto& entry) { return entry.first.expired(); });
  return statuses_[life] = std::make_shared<Status>();
}

void ExecutorPool::catch_up() {
  std::shared_ptr<const Plan> old;  // These are destroyed once the lock is released.
  std::list<Idle> surplus;
  std::unique_ptr<Executor> unused;
  const std::scoped_lock lock(mutex_);
  unused.swap(prepared_);
  old = std::exchange(plan_, settings_.latest->get());
  if (!has_state_) surplus.swap(idle_);
}

std::shared_ptr<Executor> ExecutorPool::borrow(std::optional<Stream> stream) {
  const std::optional<Stream> home = has_state_ ? std::nullopt : stream;
  const std::shared_ptr<Executor> executor(
      take(home).release(),
      [self = shared_from_this(), home, forks = fork_count()](Executor* lent) {
        self->give_back({home, std::unique_ptr<Executor>(lent)}, forks);
      });
  executor->switch_caller(status_of_this_thread());
  executor->switch_stream(stream);
  return executor;
}

}  // namespace offramp

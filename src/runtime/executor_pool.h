#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>

#include "runtime/executor.h"
#include "support/fork.h"

namespace offramp {

/// The executors of callers that have no context of their own.
///
/// Each stays with its stream, where its work may still be queued. A model with state has only
/// one, which moves from stream to stream, and for which callers wait their turn. Each thread is
/// a caller of its own, and hears only of its own faults.
class ExecutorPool : public std::enable_shared_from_this<ExecutorPool> {
 public:
  /// It keeps this many, which is how many streams PyTorch takes turns with, or as many as it has
  /// ever lent at once. Beyond that, the one that has been idle longest goes.
  static constexpr std::size_t kMaxIdle = 32;

  /// `prepared`, if there is one, is the first that it lends, on whichever stream.
  ExecutorPool(std::shared_ptr<const Plan> plan, Executor::Settings settings,
               std::unique_ptr<Executor> prepared = nullptr);

  /// Lets go of an older plan's memory, but for executors that hold state.
  void catch_up();

  /// Lends an executor that no other thread is using. Its return is the release of the result.
  std::shared_ptr<Executor> borrow(std::optional<Stream> stream = std::nullopt);

 private:
  struct Idle {
    std::optional<Stream> home;
    std::unique_ptr<Executor> executor;
  };

  std::unique_ptr<Executor> take(std::optional<Stream> home);
  void give_back(Idle idle, std::uint64_t forks);
  void forget_other_threads();
  std::shared_ptr<Status> status_of_this_thread();

  Executor::Settings settings_;
  bool has_state_;
  std::atomic<unsigned> returns_ =
      0;  // What callers wait on. A condition would not survive a fork.

  ForkSafeMutex mutex_;  // Guards what follows. Never held while a driver is called.
  std::shared_ptr<const Plan> plan_;
  // By something that lives as long as the thread. They outlive the executors, which wait.
  std::map<std::weak_ptr<void>, std::shared_ptr<Status>, std::owner_less<>> statuses_;
  std::unique_ptr<Executor> prepared_;
  std::list<Idle> idle_;  // The most recently used first.
  std::size_t lent_ = 0;
  const Executor* last_lent_ = nullptr;
  std::size_t capacity_ = kMaxIdle;
  std::uint64_t forks_ = fork_count();
};

}  // namespace offramp

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "generation/scheduler.h"
#include "support/fork.h"

namespace offramp::generation {

/// A Scheduler on a thread of its own, which sleeps when there is nothing to do. Any thread may use
/// it, but only in the process that made it.
class Engine {
 public:
  /// In a child of this process, the result is never destroyed, since its thread is not there.
  static std::shared_ptr<Engine> start(std::shared_ptr<const Model> model,
                                       std::optional<std::int64_t> cache_tokens);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { stop(); }

  bool is_in_this_process() const { return forks_ == fork_count(); }

  /// Fails if the cache can never hold it.
  void expect_room_for(const Request& request) const;

  /// They join the batch together.
  std::vector<std::shared_ptr<Channel>> submit(std::vector<Request> requests, bool are_streamed);

  /// As of a moment after all that has been submitted or closed so far.
  Generator::Usage usage();

  /// Ends its thread after the present step, for good. Requests under way get no more tokens.
  void stop();

 private:
  Engine(std::shared_ptr<const Model> model, std::optional<std::int64_t> cache_tokens);

  void work();

  const std::shared_ptr<const Model> model_;
  const std::uint64_t forks_ = fork_count();
  Scheduler scheduler_;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable has_news_;
  std::condition_variable has_turned_;
  std::vector<std::shared_ptr<Sequence>> arrivals_;
  Generator::Usage usage_;
  std::uint64_t turns_ = 0;
  bool is_idle_ = true;
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace offramp::generation

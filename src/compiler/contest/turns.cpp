#include "compiler/contest/turns.h"

#include "support/interrupt.h"
#include "support/parallel.h"

namespace offramp {

std::shared_future<void> Turns::start(std::function<void()> work) const {
  return std::async(std::launch::async, [work = std::move(work), watch = InterruptWatch::current(),
                                         threads = threads_] {
    const InterruptWatch shared(watch);
    const ThreadLimit limit(threads);
    work();
  });
}

void Turns::lead(std::function<void()> work) { leaders_.push_back(start(std::move(work))); }

void Turns::follow(std::function<void(const AwaitGpu&)> work) {
  followers_.push_back(start([this, work = std::move(work), leaders = leaders_] {
    std::unique_lock turn(gpu_, std::defer_lock);
    work([&] {
      for (const std::shared_future<void>& leader : leaders) leader.get();
      if (!turn) turn.lock();
    });
  }));
}

void Turns::finish() {
  for (const std::shared_future<void>& work : leaders_) work.get();
  for (const std::shared_future<void>& work : followers_) work.get();
}

}  // namespace offramp

#pragma once

#include <cstdint>
#include <functional>

namespace offramp {

/// Calls `body(begin, end)` on parts of 0..count, on several threads if that pays. `cost` is
/// roughly the number of operations for one item. An exception in `body` is thrown to the caller.
void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

/// Sets how many threads the calling thread's work may use, while it lives. 0 changes nothing.
class ThreadLimit {
 public:
  explicit ThreadLimit(std::int64_t threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

}  // namespace offramp

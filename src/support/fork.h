#pragma once

#include <cstdint>
#include <mutex>

namespace offramp {

/// While it lives, a `fork` on another thread waits. So a child never finds the work in its scope
/// half done, or a lock taken there held. That work must not wait for Python's lock.
class ForkGuard {
 public:
  ForkGuard() { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

 private:
  friend class ForkSafeMutex;

  static void enter();
  static void leave();
};

/// A mutex that is never held in a process that has just been forked.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }

  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

/// How many forks lie between the first process and this one.
std::uint64_t fork_count();

}  // namespace offramp

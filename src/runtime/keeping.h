#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "device/gpu.h"
#include "support/fork.h"

// What keeps alive the things that the GPU has yet to use.

namespace offramp {

/// Keeps things until a stream has done the work that it had when they were added.
class KeptForStream {
 public:
  void add(std::shared_ptr<const void> kept, Stream stream, Gpu& gpu) {
    entries_.push_back({std::move(kept), gpu.mark(stream)});
  }

  void release_done() {
    while (!entries_.empty() && entries_.front().is_done()) entries_.pop_front();
  }

 private:
  struct Entry {
    std::shared_ptr<const void> kept;
    std::function<bool()> is_done;
  };

  std::deque<Entry> entries_;
};

/// Keeps what the CUDA graphs of a program's callers use, since nothing tells when they are gone.
/// Any thread may use it.
class KeptForGraphs {
 public:
  void add(std::shared_ptr<const void> kept) {
    const std::scoped_lock lock(mutex_);
    kept_.push_back(std::move(kept));
  }

 private:
  ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace offramp

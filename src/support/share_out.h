#pragma once

#include <atomic>
#include <functional>

#include "support/interrupt.h"
#include "support/parallel.h"

namespace offramp {

/// Does jobs of unequal lengths, in order, each on the next thread that is free. `cost` is their
/// mean, as in `parallel_for`.
inline void share_out(std::size_t jobs, const std::function<void(std::size_t)>& work,
                      std::int64_t cost = 1 << 30) {
  std::atomic<std::size_t> next = 0;
  parallel_for(static_cast<std::int64_t>(jobs), cost, [&](std::int64_t, std::int64_t) {
    for (std::size_t job = next++; job < jobs; job = next++) {
      check_interrupt();
      work(job);
    }
  });
}

}  // namespace offramp

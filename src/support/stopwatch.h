#pragma once

#include <chrono>

namespace offramp {

/// How long `work` takes, by the host's clock.
template <class Work>
double milliseconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace offramp

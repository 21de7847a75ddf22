#include "backends/cuda/run/timing.h"

#include <cmath>

#include "support/interrupt.h"
#include "support/log.h"
#include "support/replacing.h"

namespace offramp::cuda {
namespace {

constexpr int kRounds = 3;

// Other work on the GPU only ever adds time, so the best of several is the truth if another is
// near.
constexpr int kMaxRounds = 8;
constexpr double kNear = 1.05;

/// Another thread can spoil a capture, by waiting for the whole GPU.
Gpu::Replay capture_with_retries(Gpu& gpu, const std::function<void(Stream)>& enqueue) {
  constexpr int kAttempts = 3;
  for (int attempt = 1; attempt < kAttempts; ++attempt) {
    try {
      return gpu.capture(enqueue);
    } catch (const Error& error) {
      log(LogLevel::Debug, "capturing a step to time it failed: {}", error.what());
    }
  }
  return gpu.capture(enqueue);
}

}  // namespace

double time_in_graph(Site& site, int repeats, const std::function<void(int)>& enqueue,
                     const std::function<void()>& prelude) {
  check_interrupt();
  const Gpu::Replay replay = capture_with_retries(site.gpu, [&](Stream capturing) {
    const Replacing on_stream(site.stream, capturing);
    const Replacing captured(site.is_captured, true);
    for (int repeat = 0; repeat < repeats; ++repeat) enqueue(repeat);
  });
  double best = INFINITY;
  double second = INFINITY;
  for (int round = 0; round < (second <= best * kNear ? kRounds : kMaxRounds); ++round) {
    // These keep the GPU busy while the rest is queued, which hides the host's delay.
    if (round == 0 || !prelude) replay(site.stream);
    if (prelude) prelude();
    const double time = site.gpu.time(site.stream, [&] { replay(site.stream); });
    second = std::min(second, std::max(best, time));
    best = std::min(best, time);
  }
  return best * 1000 / repeats;
}

}  // namespace offramp::cuda

#pragma once

#include "backends/cuda/run/site.h"

namespace offramp::cuda {

/// The GPU's microseconds for each of `repeats` calls of `enqueue` at `site`, one after another in
/// a CUDA graph. It must have run before. `prelude`, if any, queues what comes before each timing.
double time_in_graph(Site& site, int repeats, const std::function<void(int repeat)>& enqueue,
                     const std::function<void()>& prelude = nullptr);

}  // namespace offramp::cuda

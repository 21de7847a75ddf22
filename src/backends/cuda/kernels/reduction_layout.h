// Like each ".h" file here, it is read by the host's compiler and by NVRTC, so it includes nothing.

#pragma once

namespace offramp::cuda {

/// How many totals of one value `combine` passes between warps through shared memory.
constexpr int partial_totals(int threads, int span, int stride) {
  return span > 1 && span * stride > 32 ? threads / 32 * stride : 0;
}

}  // namespace offramp::cuda

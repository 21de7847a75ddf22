// What the files of routines share. Such a file follows the definitions that its first comment
// names. Each of its kernels starts with `KERNEL(name)`.

#include "prelude.cuh"
#include "routine_constants.h"

using namespace offramp::cuda::routines;

// Only one kernel is compiled, and the others are functions that nothing calls. The host chooses it
// by defining ENTRY_name as a comma, which moves the entry point's words to the third place.
#define THIRD_OF(first, second, third, ...) third
#define THIRD(...) THIRD_OF(__VA_ARGS__)
#define KERNEL_OF(threads, name) \
  THIRD(ENTRY_##name, extern "C" __global__ void __launch_bounds__(threads), INLINE void, ) name
#define KERNEL(name) KERNEL_OF(kThreads, name)

constexpr uint32 kAllLanes = ~0U;

INLINE int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE int64 thread_count() { return int64(gridDim.x) * blockDim.x; }

/// Spreads 0..count over the threads of the grid.
#define FOR_EACH(index, count) \
  for (int64 index = thread_number(); index < (count); index += thread_count())

/// A product that is rounded, and so never fused with a sum. For where the last bit decides.
INLINE float times(float x, float y) { return __fmul_rn(x, y); }
INLINE double times(double x, double y) { return __dmul_rn(x, y); }

struct PerAxis {
  int64 at[kMaxAxes];
};

// What the files of routines share. Such a file follows the definitions that its first comment
// names. One of its KERNELs is made the entry point, and the others are left unused.

#include "prelude.cuh"

#define KERNEL INLINE void

constexpr int kThreads = 256;
constexpr int kWarp = 32;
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
  int64 at[16];
};

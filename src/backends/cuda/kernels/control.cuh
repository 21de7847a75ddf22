// What loops and branches need in order to go on with no help from the host.

/// The driver supplies it. It decides a conditional node of the graph that runs the kernel.
extern "C" __device__ void cudaGraphSetConditional(uint64 condition, unsigned value);

struct Progress {
  int64 iteration;
  uint32 blocks_done;
};

/// Each goes to `to + iteration * stride`.
struct Moves {
  struct {
    const uint8* from;
    uint8* to;
    int64 bytes, stride;
  } at[4];
};

INLINE void move_all(const Moves& moves, int64 iteration) {
#pragma unroll
  for (const auto& [from, to, bytes, stride] : moves.at) copy_range(from, to + iteration * stride, bytes);
}

/// Counts the iteration once every block has read its number. True in the thread that did.
INLINE bool count_iteration(Progress* progress) {
  __syncthreads();
  if (threadIdx.x != 0 || atomicAdd(&progress->blocks_done, 1U) + 1 < gridDim.x) return false;
  *progress = {progress->iteration + 1, 0};
  return true;
}

KERNEL(start_loop)(Progress* progress) {
  release_successor();
  await_inputs();
  *progress = {0, 0};
}

KERNEL(move_results)(Moves moves, Progress* progress, int64 is_last) {
  release_successor();
  await_inputs();
  move_all(moves, progress->iteration);
  if (is_last) count_iteration(progress);
}

/// With no flag, it holds for as long as there have been fewer than `count` iterations.
KERNEL(decide)(uint64 condition, const uint8* flag, int64 wanted, const Progress* progress,
               int64 count) {
  await_inputs();
  cudaGraphSetConditional(condition, flag ? (*flag != 0) == wanted : progress->iteration < count);
}

// One block sorts pairs by their experts, by counting. The order among those of one expert varies,
// and no result depends on it.

#include "routes.cuh"

/// A warp calls `visit(expert, amount, total before it)` for all experts, and gets the whole total.
template <int kExperts, class Amount, class Visit>
INLINE int add_up(Amount amount_of, Visit visit) {
  const int lane = threadIdx.x % 32;
  int total = 0;
  for (int expert = lane; expert - lane < kExperts; expert += 32) {
    const int amount = expert < kExperts ? amount_of(expert) : 0;
    int sum = amount;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(~0U, sum, distance);
      if (lane >= distance) sum += before;
    }
    if (expert < kExperts) visit(expert, amount, total + sum - amount);
    total += __shfl_sync(~0U, sum, 31);
  }
  return total;
}

template <int kExperts, int kThreads, class Choice>
INLINE void sort_pairs(const Choice* choice, int pairs, uint32* order, uint32* tables,
                       int table_length) {
  __shared__ int counts[kExperts], starts[kExperts], placed[kExperts];
  const int warp = threadIdx.x / 32;
  for (int expert = threadIdx.x; expert < kExperts; expert += kThreads) {
    counts[expert] = placed[expert] = 0;
  }
  release_successor();
  await_inputs();
  __syncthreads();
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += kThreads) {
    atomicAdd(counts + expert_in(choice[pair], kExperts), 1);
  }
  __syncthreads();
  if (warp == 0) {
    add_up<kExperts>([&](int expert) { return counts[expert]; },
                     [&](int expert, int, int before) { starts[expert] = before; });
  }
  __syncthreads();
  if (warp < offramp::cuda::kRouteTables) {
    const int rows = offramp::cuda::kLowestTile << warp;
    Route* table = reinterpret_cast<Route*>(tables) + warp * table_length;
    const int used = add_up<kExperts>(
        [&](int expert) { return (counts[expert] + rows - 1) / rows; },
        [&](int expert, int tiles, int first) {
          const Route route = {expert, starts[expert], counts[expert], first};
          for (int tile = 0; tile < tiles; ++tile) table[first + tile] = route;
        });
    if (threadIdx.x % 32 == 0) table[table_length - 1] = {0, 0, 0, used};
    const int end = smaller(table_length - 1, pairs / rows + kExperts);
    for (int tile = used + threadIdx.x % 32; tile < end; tile += 32) table[tile] = {};
  }
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += kThreads) {
    const int expert = expert_in(choice[pair], kExperts);
    order[starts[expert] + atomicAdd(placed + expert, 1)] = pair;
  }
}

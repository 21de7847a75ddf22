// Matrix products and convolutions of 16-bit floats or of bytes on sm90.
//
// One thread has the copy engine fill a ring of stages, each with 128 bytes of depth of both
// operands. Groups of four warps multiply what arrives, and finish the sums in their registers.
//
// The generator defines `Sum`, `multiply_add`, `pin`, which keeps a sum in its register, and these:
//   kTiling          of "product_layout.h"
//   kStages
//   kSlices          how many times 32 bytes of a stage's depth can be other than zero
//   kAhead           how many units of the epilogue have their loads under way
//   kConvolves, kConstantWeights

#include "product_epilogue.cuh"

INLINE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void pin(int32& x) { asm volatile("" : "+r"(x)::"memory"); }

struct alignas(64) TensorMap {
  uint64 opaque[16];
};

struct Problem {
  int rows, columns, channels;  // A channel is 16 bits.
  int height, width;            // Of the result. This and the rest are for convolutions.
  int kernel[2], strides[2], dilations[2], pads[2];
};

constexpr int kRows = kTiling.rows;
constexpr int kColumns = kTiling.columns;
constexpr int kGroups = kTiling.groups;
constexpr int kSplit = kTiling.split;
constexpr bool kTakeTurns = kTiling.take_turns;
constexpr bool kPaired = kTiling.paired;
constexpr bool kMovesRegisters = kTiling.moves_registers();
constexpr int kSharing = kTiling.groups_of_a_tile();
constexpr int kTileRows = kTiling.tile_rows();
constexpr int kPair = kTiling.pair();
constexpr int kCluster = kTiling.cluster();
constexpr int kOwnedWarps = kTiling.owned_warps();
constexpr int kRowBytes = kTiling.kRowBytes;
constexpr int kLeftBytes = kTiling.left_bytes();
constexpr int kStageBytes = kTiling.stage_bytes();
constexpr int kExchangeBytes = kTiling.exchange_bytes();
constexpr int kSums = kColumns / 2;

static_assert(8 * (2 * kStages + 1) <= kTiling.kBarrierBytes);

/// Addresses in shared memory.
struct Shared {
  uint32 base;

  INLINE uint32 left(int stage) const { return base + stage * kStageBytes; }
  INLINE uint32 right(int stage) const { return left(stage) + kLeftBytes; }
  INLINE uint32 exchange() const { return left(kStages); }
  INLINE uint32 full(int stage) const { return exchange() + kExchangeBytes + 8 * stage; }
  INLINE uint32 empty(int stage) const { return full(kStages + stage); }
  INLINE uint32 exchanged() const { return full(2 * kStages); }
};

INLINE void create_barrier(uint32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void expect_bytes(uint32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

INLINE void wait_for(uint32 barrier, uint32 phase) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(barrier),
      "r"(phase)
      : "memory");
}

INLINE uint32 in_block(uint32 address, uint32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// The tiles of this block, and its part of their depth.
struct Work {
  int rank, first_tile, tile_stride, tiles, across, chunks, first_step, steps;

  INLINE Work(const Problem& problem) {
    rank = blockIdx.x % kCluster;
    first_tile = blockIdx.x / kCluster;
    tile_stride = gridDim.x / kCluster;
    across = (problem.columns + kColumns - 1) / kColumns;
    tiles = (problem.rows + kTileRows * kPair - 1) / (kTileRows * kPair) * across;
    chunks = (problem.channels + 63) / 64;
    const int all = chunks * (kConvolves ? problem.kernel[0] * problem.kernel[1] : 1);
    first_step = kSplit > 1 ? all * rank / kSplit : 0;
    steps = kSplit > 1 ? all * (rank + 1) / kSplit - first_step : all;
  }

  INLINE int row(uint32 tile) const {
    return (tile / across * kPair + (kPaired ? rank : 0)) * kTileRows;
  }
  INLINE int column(uint32 tile) const { return tile % across * kColumns; }
};

struct Loader {
  const TensorMap& left;
  const TensorMap& right;
  const Problem& problem;
  const Work& work;
  Shared shared;

  INLINE void load_left(uint32 row, uint32 step, int stage) const {
    if constexpr (kConvolves) {
      const uint32 tap = step / work.chunks;
      const uint32 line = row / problem.width;
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared.left(stage)),
          "l"(&left), "r"(shared.full(stage)), "r"(step % work.chunks * 64),
          "r"(row % problem.width * problem.strides[1] - problem.pads[1]),
          "r"(line % problem.height * problem.strides[0] - problem.pads[0]),
          "r"(line / problem.height), "h"(uint16(tap % problem.kernel[1] * problem.dilations[1])),
          "h"(uint16(tap / problem.kernel[1] * problem.dilations[0]))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared.left(stage)),
          "l"(&left), "r"(shared.full(stage)), "r"(step * 64), "r"(row)
          : "memory");
    }
  }

  // Its map shuffles each 32 columns, so that a thread's sums are those of 8 neighbours.
  INLINE void load_right(uint32 column, uint32 step, int stage) const {
    const int depth = step / work.chunks * problem.channels + step % work.chunks * 64;
    expect_bytes(shared.full(stage), kStageBytes);
    if constexpr (kPaired) {
      const int half = work.rank * kColumns / 2;
      const uint32 to = shared.right(stage) + half * kRowBytes;
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster [%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;" ::"r"(to),
          "l"(&right), "r"(shared.full(stage)), "r"(depth), "r"((column + half) / 32),
          "h"(uint16(3))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%3, 0, 0, 0, %4}], [%2];" ::"r"(shared.right(stage)),
          "l"(&right), "r"(shared.full(stage)), "r"(depth), "r"(column / 32)
          : "memory");
    }
  }

  INLINE void run() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&left));
    // The first weights are on their way while the kernel before this one still runs.
    const int early = kConstantWeights ? smaller(work.steps, kStages) : 0;
    for (int step = 0; step < early; ++step) {
      load_right(work.column(work.first_tile), work.first_step + step, step);
    }
    await_inputs();
    for (int step = 0; step < early; ++step) {
      load_left(work.row(work.first_tile), work.first_step + step, step);
    }
    release_successor();
    // If a stage gets the same weights each time round, it keeps them.
    const bool keeps_weights = kStages % work.steps == 0 && work.tile_stride % work.across == 0;
    uint32 turn = early;
    for (int tile = work.first_tile, step = early; tile < work.tiles; tile += work.tile_stride) {
      for (; step < work.steps; ++step, ++turn) {
        const int stage = turn % kStages;
        wait_for(shared.empty(stage), (turn / kStages & 1) ^ 1);
        if (keeps_weights && turn >= kStages) {
          expect_bytes(shared.full(stage), kLeftBytes);
        } else {
          load_right(work.column(tile), work.first_step + step, stage);
        }
        load_left(work.row(tile), work.first_step + step, stage);
      }
      step = 0;
    }
  }
};

using Sums = Sum[kRows / 64][kSums];

/// Describes rows of 128 swizzled bytes to the matrix unit.
INLINE uint64 operand_at(uint32 address) {
  return (address & 0x3ffff) >> 4 | 1ULL << 16 | 64ULL << 32 | 1ULL << 62;
}

INLINE void release_stage(Shared shared, int stage) {
  const uint32 lane = threadIdx.x % 32;
  if (lane >= kPair) return;
  if constexpr (kPaired) {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(shared.empty(stage), lane)));
  } else {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared.empty(stage)));
  }
}

template <class Then>
INLINE void accumulate(Sums& sums, Shared shared, int first_row, uint32 turn, int steps,
                       Then once_all_is_issued) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++turn) {
    const int stage = turn % kStages;
    const uint64 left = operand_at(shared.left(stage) + first_row * kRowBytes);
    const uint64 right = operand_at(shared.right(stage));
    wait_for(shared.full(stage), turn / kStages & 1);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
      for (int band = 0; band < kRows / 64; ++band) {
        multiply_add(sums[band], left + band * 512 + slice * 2, right + slice * 2, step + slice);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0) release_stage(shared, (turn - 1) % kStages);
  }
  once_all_is_issued();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  release_stage(shared, (turn - 1) % kStages);
#pragma unroll
  for (auto& band : sums) {
#pragma unroll
    for (Sum& sum : band) pin(sum);
  }
}

/// Each warp's rows belong to one block of the cluster, to which the others send their sums.
INLINE void exchange(Sum (&sums)[kSums], Shared shared, int rank, int warp) {
  const auto place = [&](int sender, int index) {
    return shared.exchange() + ((sender * kOwnedWarps + warp / kSplit) * kSums + index) * 128 +
           threadIdx.x % 32 * 16;
  };
  const auto bits = [&](int index) { return bit_cast<uint32>(sums[index]); };
  if (const int owner = warp % kSplit; owner != rank) {
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
          " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(in_block(place(rank, i), owner)),
          "r"(in_block(shared.exchanged(), owner)), "r"(bits(i)), "r"(bits(i + 1)),
          "r"(bits(i + 2)), "r"(bits(i + 3))
          : "memory");
    }
    return;
  }
  wait_for(shared.exchanged(), 0);
#pragma unroll
  for (int other = 1; other < kSplit; ++other) {
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const auto part = *static_cast<const Chunk<Sum, 4>*>(
          __cvta_shared_to_generic(place((rank + other) % kSplit, i)));
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] += part.at[j];
    }
  }
}

template <class Epilogue>
INLINE void consume(const Work& work, Shared shared, int group, Epilogue epilogue) {
  constexpr int kTurns = kTakeTurns ? 2 : 1;
  const int warp = threadIdx.x / 32 % 4;
  const int lane = threadIdx.x % 32;
  const int first_row = kTakeTurns ? 0 : group * kRows;
  await_inputs();
  for (int number = kTakeTurns ? group : 0;; number += kTurns) {
    const int tile = work.first_tile + number * work.tile_stride;
    if (tile >= work.tiles || (kSplit > 1 && number > 0)) break;
    const int row = work.row(tile) + first_row + warp * 16 + lane / 4;
    const int chunk = work.column(tile) / 8 + lane % 4;
    Sums sums;
    const auto begin = [&](int unit) {
      const int upper = row + unit / (kColumns / 32) * 64;
      return epilogue(upper, upper + 8, chunk + unit % (kColumns / 32) * 4);
    };
    run_tile<kAhead>(sums, begin, [&] {
      if (kTakeTurns && number > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
      accumulate(sums, shared, first_row, number * work.steps, work.steps, [&] {
        if (kTakeTurns && tile + work.tile_stride < work.tiles) {
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
        }
      });
      if constexpr (kSplit > 1) exchange(sums[0], shared, work.rank, warp);
      return kSplit == 1 || warp % kSplit == work.rank;
    });
  }
}

/// `epilogue(row, chunk)` begins the unit of that row and the eighth after it.
template <class Epilogue>
INLINE void multiply(const TensorMap& left, const TensorMap& right, const Problem& problem,
                     Epilogue epilogue) {
  extern __shared__ uint8 memory[];
  constexpr uint32 kSlack = kTiling.kAlignment - 1;
  const Shared shared = {(uint32(__cvta_generic_to_shared(memory)) + kSlack) & ~kSlack};
  const Work work(problem);
  if (threadIdx.x == kGroups * 128) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&right));
    for (int stage = 0; stage < kStages; ++stage) {
      create_barrier(shared.full(stage), 1);
      create_barrier(shared.empty(stage), 4 * kSharing * kPair);
    }
    if constexpr (kSplit > 1) {
      const int owned = (4 - work.rank + kSplit - 1) / kSplit;
      create_barrier(shared.exchanged(), 1);
      expect_bytes(shared.exchanged(), owned * (kSplit - 1) * kSums * 128);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  if constexpr (kSplit > 1 || kPaired) synchronize_cluster();

  if (const int group = __shfl_sync(~0U, threadIdx.x / 128, 0); group == kGroups) {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kGroups * 128) Loader{left, right, problem, work, shared}.run();
    if constexpr (kPaired) synchronize_cluster();
  } else {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(work, shared, group, epilogue);
    // Neither block may leave while the other can still signal it.
    if constexpr (kPaired) synchronize_cluster();
  }
}

// Matrix products and convolutions of 16-bit floats or of bytes on sm90.
//
// One thread has the copy engine fill a ring of stages, each with 128 bytes of depth of both
// operands. Groups of four warps multiply what arrives, and finish the sums in their registers.
//
// The generator defines `Sum`, `multiply_add`, `multiply_add_half` for half the columns, and these:
//   kTiling, kRight  of "product_layout.h"
//   kStages
//   kSlices          how many times 32 bytes of a stage's depth can be other than zero
//   kAhead           how many units of the epilogue have their loads under way
//   kConvolves, kConstantWeights
//
// A type like `AllTiles` of "product_tiles.cuh" says what the tiles are. Unless the weights are
// constant, it is asked only after `await_inputs`.

#include "product_epilogue.cuh"
#include "sm90.cuh"

using offramp::cuda::RightLayout;

struct Problem {
  int rows, columns, channels;  // Of one matrix. A channel is 16 bits.
  int matrices, left_stride;    // In rows.
  int height, width;            // Of the result. This and the rest are for convolutions.
  int kernel[2], strides[2], dilations[2], pads[2];
};

constexpr int kRows = kTiling.rows;
constexpr int kColumns = kTiling.columns;
constexpr int kGroups = kTiling.groups;
constexpr int kSplit = kTiling.split;
constexpr int kOutboxes = kTiling.outboxes;
constexpr bool kTakeTurns = kTiling.take_turns;
constexpr bool kPaired = kTiling.paired;
constexpr bool kHalves = kTiling.halves;
constexpr bool kMovesRegisters = kTiling.moves_registers();
constexpr bool kExchangesInStages = kTiling.exchanges_in_stages();
constexpr int kSharing = kTiling.groups_of_a_tile();
constexpr int kTileRows = kTiling.tile_rows();
constexpr int kPair = kTiling.pair();
constexpr int kCluster = kTiling.cluster();
constexpr int kBoxes = kTiling.boxes();
constexpr int kOwnedWarps = kTiling.owned_warps();
constexpr int kLeftBytes = kTiling.left_bytes();
constexpr int kStageBytes = kTiling.stage_bytes();
constexpr int kExtraBytes = kTiling.extra_bytes();
constexpr int kSums = kColumns / 2;
constexpr int kPanelBytes = 64 * kRowBytes;  // Of 64 columns of the right operand.
constexpr int kNowhere = 0x7fffffff;         // A row of which nothing is stored.

static_assert(Ring<kStages>::kBytes + 8 <= kTiling.kBarrierBytes);
static_assert(!kExchangesInStages || kTiling.exchange_bytes() <= kStages * kStageBytes);

/// Addresses in shared memory.
struct Shared {
  uint32 base;

  INLINE uint32 left(uint32 turn) const { return base + turn % kStages * kStageBytes; }
  INLINE uint32 right(uint32 turn) const { return left(turn) + kLeftBytes; }
  INLINE uint32 extra() const { return base + kStages * kStageBytes; }
  INLINE uint32 exchange() const { return kExchangesInStages ? base : extra(); }
  INLINE Ring<kStages> ring() const { return {extra() + kExtraBytes}; }
  INLINE uint32 exchanged() const { return ring().barriers + Ring<kStages>::kBytes; }
};

struct Tile {
  int left_row;     // Among all of the left operand's.
  int row, column;  // In its matrix.
  int matrix;       // Of the right operand.
  bool is_half;     // As wide.

  bool has_own_weights = false;  // Which no other tile reads.
};

/// Which of the tiles this block takes, and its part of their depth.
struct Share {
  int rank, first, stride, chunks, first_step, steps;

  INLINE explicit Share(const Problem& problem) {
    rank = blockIdx.x % kCluster;
    first = blockIdx.x / kCluster;
    stride = gridDim.x / kCluster;
    chunks = (problem.channels + 63) / 64;
    const int all = chunks * (kConvolves ? problem.kernel[0] * problem.kernel[1] : 1);
    first_step = kSplit > 1 ? all * rank / kSplit : 0;
    steps = kSplit > 1 ? all * (rank + 1) / kSplit - first_step : all;
  }
};

struct Loader {
  const TensorMap& left;
  const TensorMap& right;
  const Problem& problem;
  const Share& share;
  Shared shared;

  INLINE void load_left(uint32 row, uint32 step, uint32 turn) const {
    const uint32 full = shared.ring().full(turn);
    if constexpr (kConvolves) {
      const uint32 tap = step / share.chunks;
      const uint32 line = row / problem.width;
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared.left(turn)),
          "l"(&left), "r"(full), "r"(step % share.chunks * 64),
          "r"(row % problem.width * problem.strides[1] - problem.pads[1]),
          "r"(line % problem.height * problem.strides[0] - problem.pads[0]),
          "r"(line / problem.height), "h"(uint16(tap % problem.kernel[1] * problem.dilations[1])),
          "h"(uint16(tap / problem.kernel[1] * problem.dilations[0]))
          : "memory");
    } else {
      load_box(shared.left(turn), left, full, step * 64, row);
    }
  }

  INLINE void load_right(const Tile& tile, uint32 step, uint32 turn) const {
    constexpr int kWidth = kColumns / kBoxes;
    const uint32 to = shared.right(turn);
    const uint32 full = shared.ring().full(turn);
    const uint32 tap = kConvolves ? step / share.chunks : 0;
    const int depth = tap * problem.channels + (step - tap * share.chunks) * 64;
    expect_bytes(full, kStageBytes - (tile.is_half ? kWidth * kRowBytes : 0));
    if constexpr (kRight == RightLayout::Shuffled) {
#pragma unroll
      for (int own = 0; own < kBoxes / kPair; ++own) {
        const uint32 box = kPaired ? share.rank : own;
        if (tile.is_half && box > 0) break;
        const uint32 row = tile.matrix * problem.columns + tile.column + box * kWidth;
        const uint32 place = to + box * kWidth * kRowBytes;
        if (tile.has_own_weights) {
          stream_shuffled_box(place, right, full, depth, row / 32);
        } else {
          load_shuffled_box<kPaired>(place, right, full, depth, row / 32);
        }
      }
    } else if constexpr (kRight == RightLayout::ByColumns) {
      load_box(to, right, full, depth, tile.column, tile.matrix);
    } else {
#pragma unroll
      for (int panel = 0; panel < kColumns / 64; ++panel) {
        load_box(to + panel * kPanelBytes, right, full, tile.column + 64 * panel, depth,
                 tile.matrix);
      }
    }
  }

  template <class Tiles>
  INLINE void run(const Tiles& tiles) const {
    prefetch_map(left);
    // The first weights are on their way while the kernel before this one still runs.
    const int early = kConstantWeights ? smaller(share.steps, kStages) : 0;
    const Tile first = kConstantWeights ? tiles.at(share.first) : Tile();
    for (int step = 0; step < early; ++step) load_right(first, share.first_step + step, step);
    await_inputs();
    for (int step = 0; step < early; ++step) {
      load_left(first.left_row, share.first_step + step, step);
    }
    release_successor();
    // If a stage gets the same weights each time round, it keeps them.
    const bool keeps_weights = kStages % share.steps == 0 && tiles.repeat_weights();
    uint32 turn = early;
    int step = early;
    for (int number = share.first; number < tiles.count(); number += share.stride, step = 0) {
      const Tile tile = tiles.at(number);
      for (; step < share.steps; ++step, ++turn) {
        shared.ring().wait_until_empty(turn);
        if (keeps_weights && turn >= kStages && !tile.is_half) {
          expect_bytes(shared.ring().full(turn), kLeftBytes);
        } else {
          load_right(tile, share.first_step + step, turn);
        }
        load_left(tile.left_row, share.first_step + step, turn);
      }
    }
  }
};

using Sums = Sum[kRows / 64][kSums];

INLINE void release_stage(Shared shared, uint32 turn) {
  const uint32 lane = threadIdx.x % 32;
  if (lane >= kPair) return;
  kPaired ? arrive_in_block(shared.ring().empty(turn), lane) : arrive(shared.ring().empty(turn));
}

template <bool kHalf, class Then>
INLINE void accumulate(Sums& sums, Shared shared, int first_row, uint32 turn, int steps,
                       Then once_all_is_issued) {
  constexpr bool kByDepth = kRight == RightLayout::ByDepth;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++turn) {
    const uint64 left = operand_at(shared.left(turn) + first_row * kRowBytes);
    const uint64 right = operand_at(shared.right(turn), kByDepth ? kPanelBytes : 16);
    shared.ring().wait_until_full(turn);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
      for (int band = 0; band < kRows / 64; ++band) {
        const uint64 own_left = left + band * 512 + slice * 2;
        const uint64 own_right = right + slice * (kByDepth ? kRowBytes : 2);
        if constexpr (kHalf) {
          multiply_add_half(sums[band], own_left, own_right, step + slice);
        } else {
          multiply_add(sums[band], own_left, own_right, step + slice);
        }
      }
    }
    commit_products();
    await_products<1>();
    if (step > 0) release_stage(shared, turn - 1);
  }
  once_all_is_issued();
  await_products<0>();
  release_stage(shared, turn - 1);
  pin(sums);
}

/// Gives each thread the sums of eight neighbouring columns, as shuffled weights would have.
INLINE void gather_neighbours(Sums& sums) {
#pragma unroll
  for (int line = 0; line < kRows / 64 * kSums / 4; ++line) {
    Sum* first = sums[line / (kSums / 4)] + line % (kSums / 4) / 4 * 16 + line % 4;
    uint32 words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = bit_cast<uint32>(first[4 * i]);
    transpose_among_four(words);
#pragma unroll
    for (int i = 0; i < 4; ++i) first[4 * i] = bit_cast<Sum>(words[i]);
  }
}

/// Each warp's rows belong to one block of the cluster, to which the others send their sums.
INLINE void exchange(Sum (&sums)[kSums], Shared shared, int rank, int warp) {
  const auto place = [&](int sender, int index) {
    return shared.exchange() + ((sender * kOwnedWarps + warp / kSplit) * kSums + index) * 128 +
           threadIdx.x % 32 * 16;
  };
  const auto bits = [&](int index) { return bit_cast<uint32>(sums[index]); };
  if constexpr (kExchangesInStages) synchronize_cluster();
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
      const auto part = shared_at<Chunk<Sum, 4>>(place((rank + other) % kSplit, i));
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] += part.at[j];
    }
  }
}

/// A warp's boxes of 16 rows by 64 results, which the copy engine stores while the warp goes on.
struct Outboxes {
  const TensorMap& result;
  uint32 first;

  /// `index` counts the units along a tile's row. The boxes leave together, since to publish them
  /// waits for all of the thread's loads.
  template <int kWords>
  INLINE void put(const Finished<kWords>& unit, int index, const Tile& tile, int row) const {
    constexpr int kBytes = kTiling.kOutboxBytes;
    constexpr int kUnits = 8 / kWords;  // Of a box.
    const uint32 lane = threadIdx.x % 32;
    const int box = index / kUnits % kOutboxes;
    if (index % (kUnits * kOutboxes) == 0) {
      await_stored_boxes<0>();
      __syncwarp();
    }
    const uint32 byte = (index % kUnits * 4 + lane % 4) * 4 * kWords;
    const uint32 place = first + box * kBytes + lane / 4 * kRowBytes + (byte ^ lane / 4 * 16);
    shared_at<Chunk<uint32, kWords>>(place) = unit.rows[0];
    shared_at<Chunk<uint32, kWords>>(place + 8 * kRowBytes) = unit.rows[1];
    if ((index + 1) % (kUnits * kOutboxes) != 0 && index + 1 < kColumns / 32) return;
    publish_stores();
    __syncwarp();
#pragma unroll
    for (int own = 0; own <= box; ++own) {
      const int start = (index / kUnits - box + own) * kUnits * 32;
      if (lane > 0 || (tile.is_half && start >= kColumns / 2)) break;
      store_box(result, first + own * kBytes, (tile.column + start) * kWords / 4, row);
    }
  }
};

template <class Tiles, class Epilogue>
INLINE void consume(const Tiles& tiles, const Share& share, Shared shared, const TensorMap& result,
                    int group, Epilogue epilogue) {
  constexpr int kTurns = kTakeTurns ? 2 : 1;
  constexpr int kAcross = kColumns / 32;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first_row = kTakeTurns ? 0 : group * kRows;
  const int own_row = first_row + warp % 4 * 16 + lane / 4;
  const Outboxes outboxes = {result, shared.extra() + warp * kOutboxes * kTiling.kOutboxBytes};
  await_inputs();
  for (int count = kTakeTurns ? group : 0;; count += kTurns) {
    const int number = share.first + count * share.stride;
    if (number >= tiles.count() || (kSplit > 1 && count > 0)) break;
    const Tile tile = tiles.at(number);
    Sums sums;
    const auto begin = [&](int unit) {
      const int upper = own_row + unit / kAcross * 64;
      const auto row = [&](int offset) {
        const bool is_absent = tile.is_half && unit % kAcross >= kAcross / 2;
        return is_absent ? kNowhere : tiles.result_row(tile, upper + offset);
      };
      const auto finish = epilogue(row(0), row(8), tile.column / 8 + lane % 4 + unit % kAcross * 4);
      if constexpr (kOutboxes == 0) {
        return finish;
      } else {
        return [=, &outboxes](const Sum* own) {
          outboxes.put(finish(own), unit % kAcross, tile, tile.row + upper);
        };
      }
    };
    run_tile<kAhead>(sums, begin, [&] {
      if (kTakeTurns && count > 0) await_turn(group);
      const auto pass_on = [&] {
        if (kTakeTurns && number + share.stride < tiles.count()) give_turn(1 - group);
      };
      if (tile.is_half) {
        accumulate<kHalves>(sums, shared, first_row, count * share.steps, share.steps, pass_on);
      } else {
        accumulate<false>(sums, shared, first_row, count * share.steps, share.steps, pass_on);
      }
      if constexpr (kRight != RightLayout::Shuffled) gather_neighbours(sums);
      if constexpr (kSplit > 1) exchange(sums[0], shared, share.rank, warp);
      return kSplit == 1 || warp % kSplit == share.rank;
    });
  }
  if constexpr (kOutboxes > 0) await_stored_boxes<0>();
}

/// `epilogue` is what "gemm/epilogue.h" writes. `Tiles` is made of the problem, the block's share,
/// and `more`. Only outboxes use `result`.
template <class Tiles, class Epilogue, class... More>
INLINE void multiply(const TensorMap& left, const TensorMap& right, const TensorMap& result,
                     const Problem& problem, Epilogue epilogue, More... more) {
  const Shared shared = {aligned_shared_memory()};
  const Share share(problem);
  const Tiles tiles(problem, share, more...);
  if (threadIdx.x == kGroups * 128) {
    prefetch_map(right);
    if constexpr (kOutboxes > 0) prefetch_map(result);
    shared.ring().create(4 * kSharing * kPair);
    if constexpr (kSplit > 1) {
      const int owned = (4 * kGroups - share.rank + kSplit - 1) / kSplit;
      create_barrier(shared.exchanged(), 1);
      expect_bytes(shared.exchanged(), owned * (kSplit - 1) * kSums * 128);
    }
    publish_barriers();
  }
  __syncthreads();
  if constexpr (kCluster > 1 && !kExchangesInStages) synchronize_cluster();

  if (const int group = own_group(); group == kGroups) {
    if constexpr (kMovesRegisters) give_registers<kGroups>();
    if (threadIdx.x == kGroups * 128) Loader{left, right, problem, share, shared}.run(tiles);
    if constexpr (kPaired || kExchangesInStages) synchronize_cluster();
  } else {
    if constexpr (kMovesRegisters) take_registers<kGroups>();
    consume(tiles, share, shared, result, group, epilogue);
    // Neither block may leave while the other can still signal it.
    if constexpr (kPaired) synchronize_cluster();
  }
}

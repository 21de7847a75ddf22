// Matrix products that stream their weights once, of 16 bits or packed, from sm80 on.
//
// The weights are the matrix units' operand of 16 rows, which comes from registers, and so can be
// unpacked on its way there. All threads fill a ring of stages. Warps divide each stage by columns
// and by depth, and their sums meet in shared memory, always in the same order.
//
// The generator defines these:
//   kLayout          of "stream_layout.h"
//   Element, Code    the types of the rows and of the weights
//   kFetchesEarly    whether the weights may be read before `await_inputs`
//   multiply_add     if the layout uses wgmma

#include "sm80.cuh"
#include "sm90.cuh"
#include "unpack.cuh"

constexpr int kStep = kLayout.kStep;
constexpr int kRows = kLayout.rows;
constexpr int kOctets = (kRows + 7) / 8;
constexpr int kColumns = kLayout.columns();
constexpr int kChunks = kColumns / 8;
constexpr int kTiles = kLayout.tiles;
constexpr int kThreads = kLayout.threads();
constexpr int kDepth = kLayout.depth;
constexpr int kStageDepth = kLayout.stage_depth();
constexpr int kStages = kLayout.stages;
constexpr int kTurns = kLayout.turns();
constexpr int kSplit = kLayout.split;
constexpr int kBits = kLayout.bits;
constexpr bool kIsPacked = kBits < 16;
constexpr int kBlock = kIsPacked ? kLayout.block : kDepth;
constexpr int kBlocks = kLayout.blocks();
constexpr int kLineStride = kLayout.line_stride();
constexpr bool kIsRagged = kTurns * kSplit * kStageDepth != kDepth;

/// With few rows it takes fewer instructions to scale each step's sums than its weights.
constexpr bool kScalesSums = kIsPacked && kBlock >= kStep && kOctets <= 2 && !kLayout.uses_wgmma;

/// Weights of [columns, depth], as a tiled `Unpack` has them if they are packed.
struct Weights {
  const void* codes;
  const uint16* scales = nullptr;
  const uint8* zero_points = nullptr;
};

/// What a cluster computes: at most `kRows` rows, and at most `kColumns` columns unless the layout
/// makes passes. A chunk is 8 columns.
struct Share {
  int first_row, rows, first_chunk, end_column;

  INLINE int end_chunk() const { return uint32(end_column + 7) / 8; }
};

/// This cluster's share of a whole product. Neighbours read the same weights at the same time.
INLINE Share even_share(int rows, int columns) {
  if constexpr (kLayout.makes_passes()) {
    const uint32 chunks = (columns + 7) / 8;
    const auto start = [&](uint32 block) {
      return int(chunks / gridDim.x * block + chunks % gridDim.x * block / gridDim.x);
    };
    return {0, rows, start(blockIdx.x), smaller(8 * start(blockIdx.x + 1), columns)};
  } else {
    const uint32 down = uint32(rows + kRows - 1) / kRows;
    const int row = blockIdx.x / kSplit % down * kRows;
    const int chunk = blockIdx.x / kSplit / down * kChunks;
    return {row, smaller(rows - row, kRows), chunk, smaller(8 * chunk + kColumns, columns)};
  }
}

extern __shared__ __align__(1024) uint8 stream_memory[];

INLINE uint32 shared_address(int offset) {
  return __cvta_generic_to_shared(stream_memory) + offset;
}

/// Where 16 bytes of a row lie: in slabs of a step's depth, swizzled as wgmma reads them.
INLINE uint32 left_offset(uint32 row, uint32 piece) {
  return (piece / 8 * kRows + row) * 128 + (piece ^ row) % 8 * 16;
}

/// How a prologue stores 8 numbers, where the layout keeps the rows.
template <class... Numbers>
INLINE void keep_left(uint32 address, Numbers... numbers) {
  uint8* place = stream_memory + left_offset(address / kDepth, address % kDepth / 8);
  store<Element>(reinterpret_cast<uint16*>(place), 0, numbers...);
}

INLINE int stage_offset(int stage) { return kLayout.left_bytes() + stage * kLayout.stage_bytes(); }

/// Calls `visit(line, piece)` for this thread's share of a table.
template <int kLines, int kPieces, class Visit>
INLINE void for_own_pieces(Visit visit) {
#pragma unroll
  for (int first = 0; first < kLines * kPieces; first += kThreads) {
    if (first + kThreads > kLines * kPieces && first + threadIdx.x >= kLines * kPieces) break;
    if constexpr (kThreads % kPieces == 0) {
      visit(first / kPieces + threadIdx.x / kPieces, threadIdx.x % kPieces);
    } else {
      visit((first + threadIdx.x) / kPieces, (first + threadIdx.x) % kPieces);
    }
  }
}

/// What a stage holds.
struct Turn {
  int chunk, depth;

  INLINE Turn(const Share& share, uint32 number)
      : chunk(share.first_chunk + number / kTurns * kChunks),
        depth((blockIdx.x % kSplit * kTurns + number % kTurns) * kStageDepth) {}

  INLINE bool has(int offset) const { return !kIsRagged || depth + offset < kDepth; }
};

INLINE void fetch_weights(const Weights& weights, const Share& share, Turn turn, int stage) {
  constexpr int kPitch = kDepth * kBits / 8;
  const int lines = share.end_column - 8 * turn.chunk;
  const uint32 to = shared_address(stage_offset(stage));
  const uint8* codes = static_cast<const uint8*>(weights.codes) + int64(turn.chunk) * 8 * kPitch +
                       turn.depth / 8 * kBits;
  for_own_pieces<kColumns, kLayout.line_bytes() / 16>([&](int line, int piece) {
    fetch_bytes<16>(to + line * kLineStride + piece * 16, codes + line * kPitch + piece * 16,
                    line < lines && turn.has(piece * 128 / kBits));
  });
  if constexpr (kIsPacked) {
    for_own_pieces<kChunks, kBlocks>([&](int chunk, int block) {
      constexpr int kAll = (kDepth - 1) / kBlock + 1;
      const int64 first = int64(turn.chunk + chunk) * kAll + uint32(turn.depth) / kBlock;
      const int64 from = (first + block) * 8;
      const int place = (chunk * kBlocks + block) * 8;
      const bool is_inside = 8 * chunk < lines && turn.has(block * kBlock);
      fetch_bytes<16>(to + kLayout.scales_offset() + place * 2, weights.scales + from, is_inside);
      if constexpr (kLayout.has_zero_points) {
        fetch_bytes<8>(to + kLayout.zero_points_offset() + place, weights.zero_points + from,
                       is_inside);
      }
    });
  }
}

template <class Left>
INLINE void fetch_left(Left left, const Share& share, Turn turn, int stage) {
  if constexpr (!kLayout.keeps_left) {
    for_own_pieces<kRows, kStageDepth / 8>([&](int row, int piece) {
      fetch_bytes<16>(shared_address(stage * kLayout.left_stage_bytes() + left_offset(row, piece)),
                      left(share.first_row + row) + turn.depth + piece * 8,
                      row < share.rows && turn.has(piece * 8));
    });
  }
}

INLINE void multiply_octet(float* sums, const uint32 (&weights)[4], const uint32* rows) {
#define MULTIPLY(type)                                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                         \
      : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(rows[0]), \
        "r"(rows[1]))
  if constexpr (kIsBFloat16<Element>) {
    MULTIPLY("bf16");
  } else {
    MULTIPLY("f16");
  }
#undef MULTIPLY
}

/// A warp's part of each stage, and its sums.
struct Warp {
  using Codes = Unpacker<Element, Code, kBits>;
  using Sums = float[kTiles][4 * kOctets];

  /// A step of a tile: a word from each of its two chunks, for every 16 bytes of their lines.
  using Words = uint32[kBits];

  const uint32 lane = threadIdx.x % 32;
  const uint32 first_column = threadIdx.x / 32 % kLayout.across * 16 * kTiles;
  const uint32 layer = kLayout.deep > 1 ? threadIdx.x / 32 / kLayout.across : 0;
  const uint32 first_depth = layer * kLayout.steps * kStep;
  Sums sums = {};

  /// This lane's scale or zero point, for that chunk and depth of the warp's own.
  template <class T>
  INLINE T entry(int table, int chunk, int depth) const {
    const uint32 first = (first_column / 8 * kBlocks + first_depth / kBlock) * 8 + lane / 4;
    const T* own = reinterpret_cast<const T*>(stream_memory + table) + first;
    return own[(chunk * kBlocks + depth / kBlock) * 8];
  }

  INLINE uint16 scale(int stage, int chunk, int depth) const {
    return entry<uint16>(stage_offset(stage) + kLayout.scales_offset(), chunk, depth);
  }

  INLINE uint8 zero_point(int stage, int chunk, int depth) const {
    if constexpr (!kLayout.has_zero_points) return 0;
    return entry<uint8>(stage_offset(stage) + kLayout.zero_points_offset(), chunk, depth);
  }

  /// The matrix unit's operand for 16 of the depth.
  INLINE void unpack(uint32 (&operand)[4], const Words& words, int stage, int tile,
                     int depth) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      constexpr int kPairs = 16 / kBits;
      const int pair = depth % kStep / 8 + i / 2;
      const int chunk = 2 * tile + i % 2;
      operand[i] = words[pair / kPairs * 2 + i % 2];
      if constexpr (kIsPacked) {
        operand[i] = Codes::template centred<kLayout.has_zero_points>(
            operand[i], pair % kPairs, zero_point(stage, chunk, depth));
        if constexpr (!kScalesSums) {
          operand[i] = Codes::scaled(operand[i], scale(stage, chunk, depth));
        }
      }
    }
  }

  /// For 32 of the depth, from that piece on of the rows at `left`.
  template <class Word>
  INLINE void multiply(Sums& to, const Word (&operands)[2][kTiles][4], int left, int piece) const {
    if constexpr (kLayout.uses_wgmma) {
      const uint64 rows = operand_at(shared_address(left + left_offset(0, piece)));
      begin_products();
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        multiply_add(to[i % kTiles], operands[i / kTiles][i % kTiles], rows + i / kTiles * 2, 1);
      }
      commit_products();
      await_products<1>();
    } else {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        uint32 rows[4];
        const int own = left + left_offset(lane % 8 % kRows, piece + lane / 8);
        read_matrices(rows, shared_address(own + octet * 8 * 128));
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) {
          multiply_octet(to[i % kTiles] + 4 * octet, operands[i / kTiles][i % kTiles],
                         rows + i / kTiles * 2);
        }
      }
    }
  }

  INLINE void take_step(Sums& to, int left, int stage, int step) const {
    const int lines = stage_offset(stage) + (first_column + lane % 16) * kLineStride +
                      (first_depth + step) / 8 * kBits + lane / 16 * 16;
    Words words[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles * kBits; i += 4) {
      read_matrices(&words[i / kBits][i % kBits],
                    shared_address(lines + i / kBits * 16 * kLineStride + i % kBits * 8));
    }
#pragma unroll
    for (int half = 0; half < kStep; half += 32) {
      uint32 operands[2][kTiles][4];
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int tile = i % kTiles;
        unpack(operands[i / kTiles][tile], words[tile], stage, tile, step + half + i / kTiles * 16);
      }
      multiply(to, operands, left + (first_depth + step) * kRows * 2, half / 8);
    }
  }

  INLINE void consume(Turn turn, int stage) {
    const int left =
        kLayout.keeps_left ? turn.depth * kRows * 2 : stage * kLayout.left_stage_bytes();
    // Where a warp's part is whole or missing, no branch need lie between its steps.
    constexpr int kUnit = kDepth % (kLayout.steps * kStep) == 0 ? kLayout.steps * kStep : kStep;
#pragma unroll
    for (int step = 0; step < kLayout.steps * kStep; step += kStep) {
      if (!kLayout.uses_wgmma && step % kUnit == 0 && !turn.has(first_depth + step)) break;
      if constexpr (kScalesSums) {
        Sums part = {};
        take_step(part, left, stage, step);
#pragma unroll
        for (int i = 0; i < kTiles * 4 * kOctets; ++i) {
          const int tile = i % kTiles;
          const int place = i / kTiles;
          sums[tile][place] +=
              part[tile][place] * Element::decode(scale(stage, 2 * tile + place / 2 % 2, step));
        }
      } else {
        take_step(sums, left, stage, step);
      }
    }
    // From one round of a loop to the next, the compiler reuses registers that wgmma still reads.
    if constexpr (kLayout.uses_wgmma) await_products<0>();
  }

  INLINE void publish() {
    if constexpr (kLayout.uses_wgmma) pin(sums);
    if constexpr (!kLayout.makes_passes()) __syncthreads();
    float* all = reinterpret_cast<float*>(stream_memory + kLayout.sums_offset());
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 4 * kOctets; ++i) {
        const int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
        const int column = first_column + tile * 16 + i / 2 % 2 * 8 + lane / 4;
        if (kRows >= 8 || row < kRows) {
          all[(layer * kRows + row) * kLayout.sums_stride() + column] = sums[tile][i];
        }
      }
    }
  }
};

INLINE void meet() {
  if constexpr (kSplit > 1) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  } else {
    __syncthreads();
  }
}

/// Adds up what the warps of the cluster have published.
INLINE void collect(float (&sums)[8], int row, int chunk) {
#pragma unroll
  for (int rank = 0; rank < kSplit; ++rank) {
    const uint8* memory = stream_memory;
    if constexpr (kSplit > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(memory) : "r"(rank));
    const float* all = reinterpret_cast<const float*>(memory + kLayout.sums_offset());
#pragma unroll
    for (int i = 0; i < 2 * kLayout.deep; ++i) {
      const int place = (i / 2 * kRows + row) * kLayout.sums_stride() + chunk * 8 + i % 2 * 4;
      const auto part = *reinterpret_cast<const Chunk<float, 4>*>(all + place);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i % 2 * 4 + j] += part.at[j];
    }
  }
}

/// Begins so many of this thread's units, and finishes them after `between()`.
template <int kCount, class Epilogue, class Between>
INLINE void finish_chunks(const Share& share, int first_chunk, int number, Epilogue epilogue,
                          Between between) {
  if constexpr (kCount == 0) {
    between();
  } else {
    constexpr int kOwnRows = (kRows + kSplit - 1) / kSplit;
    const uint32 unit = number * kThreads + threadIdx.x;
    const int row = blockIdx.x % kSplit * kOwnRows + unit / kChunks;
    const int chunk = unit % kChunks;
    const auto finish = epilogue(share.first_row + smaller(row, share.rows - 1),
                                 smaller(first_chunk + chunk, share.end_chunk() - 1));
    finish_chunks<kCount - 1>(share, first_chunk, number + 1, epilogue, between);
    if (unit < kOwnRows * kChunks && row < share.rows && first_chunk + chunk < share.end_chunk()) {
      float sums[8] = {};
      collect(sums, row, chunk);
      finish(sums);
    }
  }
}

/// All threads of a cluster call it, and may call it again after a barrier.
///
/// `left(row)` gives the address of a row of the share. It is asked for all `kRows`, but those
/// beyond the share are not read. Where the layout keeps the rows, `left()` writes them instead.
/// `epilogue(row, chunk)` begins a unit of one row, and gives the function that takes its 8 sums.
template <class Left, class Epilogue>
INLINE void stream_product(const Weights& weights, const Share& share, Left left,
                           Epilogue epilogue) {
  // The next kernel starts when so many stages are left to fetch. Its fetches hold up unpacking.
  constexpr int kLead = kIsPacked ? 2 : 1 << 30;
  const int passes =
      kLayout.makes_passes() ? (share.end_chunk() - share.first_chunk + kChunks - 1) / kChunks : 1;
  const int turns = passes * kTurns;

  if constexpr (!kFetchesEarly) await_inputs();
#pragma unroll 1
  for (int turn = 0; turn < smaller(turns, kStages); ++turn) {
    fetch_weights(weights, share, {share, uint32(turn)}, turn);
  }
  if (turns - kStages <= kLead) release_successor();
  await_inputs();
  if constexpr (kLayout.keeps_left) left();
#pragma unroll 1
  for (int turn = 0; turn < kStages; ++turn) {
    if (turn < turns) fetch_left(left, share, {share, uint32(turn)}, turn);
    end_fetches();
  }

  for (int pass = 0; pass < passes; ++pass) {
    const int first_chunk = share.first_chunk + pass * kChunks;
    finish_chunks<1>(share, first_chunk, 0, epilogue, [&] {
      Warp warp;
#pragma unroll 1
      for (uint32 turn = pass * kTurns; turn < (pass + 1) * kTurns; ++turn) {
        await_fetches<kStages - 2>();
        if constexpr (kLayout.uses_wgmma) publish_stores();
        __syncthreads();
        if (turn > 0) {
          if (const uint32 next = turn - 1 + kStages; next < turns) {
            fetch_weights(weights, share, {share, next}, next % kStages);
            fetch_left(left, share, {share, next}, next % kStages);
            if (kIsPacked && next + 1 + kLead == turns) release_successor();
          }
          end_fetches();
        }
        warp.consume({share, turn}, turn % kStages);
      }
      warp.publish();
      meet();
    });
    constexpr int kUnits = ((kRows + kSplit - 1) / kSplit * kChunks + kThreads - 1) / kThreads;
    constexpr int kAtOnce = kUnits - 1 < 3 ? kUnits - 1 : 3;
#pragma unroll 1
    for (int number = 1; number < kUnits; number += kAtOnce) {
      finish_chunks<kAtOnce>(share, first_chunk, number, epilogue, [] {});
    }
  }
  // No block may leave while another still reads its sums.
  if constexpr (kSplit > 1) meet();
}

// Attention of a few queries a sequence, which takes the time that reading the live keys does.
//
// The 16 rows of a warp are the queries of all the heads that share a key head. A sequence's keys
// are cut into pieces by their number, and each piece goes to a block. Its warps take turns at the
// keys, each with stages of its own, so none waits for another. The last block of a sequence to
// finish merges the pieces.
//
// Besides `masks` and `finish` it is given `query_at(to, batch, head, query, chunk)`, which stores
// eight elements of a query, and any `Write`s.

#include "attention_mma.cuh"
#include "attention_partials.cuh"
#include "attention_writes.cuh"

constexpr int kChunks = kDepth / 8;
constexpr int kTurnBytes = kKeys * kKeyPitch;  // Of the keys, or of the values.
constexpr int kWarpBytes = 2 * kStages * kTurnBytes;
static_assert(kBlocking.warps == 1 && 16 * kPartialFloats * sizeof(float) <= kWarpBytes);

/// How the grid is laid out. It has `sequences + spare` slots, each with a block for every 16 rows
/// of every key head, and then the blocks that write.
struct Split {
  float* partials;   // `rows` for each block.
  uint32* arrivals;  // For each block. They are zero before and after.
  int row_tiles, rows, spare;
};

/// One of the `pieces` of a sequence's keys. A slot that has nothing to do has no pieces.
struct Share {
  Run run;
  Span keys;
  int piece, pieces;

  INLINE int turns() const {
    return keys.is_empty() ? 0 : (keys.end - Problem::start_of(keys, kKeys) + kKeys - 1) / kKeys;
  }

  /// The keys of the piece.
  INLINE Span own_keys() const {
    const int each = uint32(turns()) / pieces;
    const int longer = uint32(turns()) % pieces;
    const auto start = [&](int of) {
      return Problem::start_of(keys, kKeys) + (of * each + smaller(of, longer)) * kKeys;
    };
    return keys.within({start(piece), start(piece + 1)});
  }
};

INLINE Share whole_of(const Problem& p, int sequence) {
  if (sequence >= p.sequences) return {};
  const Run run = p.run_of(sequence);
  if (run.queries.is_empty() || (kPaged && !p.is_short(run))) return {};
  return {run, p.hull(run), 0, 1};
}

/// Each sequence has a slot, and its part of the spare ones as it has of all the keys.
INLINE Share share_of(const Problem& p, int slot, int spare) {
  constexpr int kLeastTurns = 128 / kKeys;
  constexpr int kMostPieces = 64;
  if (spare == 0) return whole_of(p, slot);
  const int lane = threadIdx.x % 32;
  const Share first_ones = whole_of(p, lane);
  uint32 all = first_ones.turns();
#pragma unroll 1
  for (int later = 32 + lane; later < p.sequences; later += 32) all += whole_of(p, later).turns();
  all = larger(__reduce_add_sync(~0U, all), 1U);
#pragma unroll 1
  for (int first = 0; first < p.sequences; first += 32) {
    Share own = first == 0 ? first_ones : whole_of(p, first + lane);
    const int due = 1 + int(float(own.turns()) * float(spare) / float(all));
    const int most = smaller((own.turns() + kLeastTurns - 1) / kLeastTurns, kMostPieces);
    own.pieces = larger(own.pieces, smaller(due, most));
    int end = own.pieces;
#pragma unroll
    for (int distance = 1; distance < smaller(p.sequences, 32); distance *= 2) {
      const int before = __shfl_up_sync(~0U, end, distance);
      if (lane >= distance) end += before;
    }
    own.piece = slot - (end - own.pieces);
    if (const uint32 owners = __ballot_sync(~0U, own.piece >= 0 && own.piece < own.pieces)) {
      struct Fields {
        int at[sizeof(Share) / sizeof(int)];
      } fields = bit_cast<Fields>(own);
#pragma unroll
      for (int& field : fields.at) field = __shfl_sync(~0U, field, __ffs(owners) - 1);
      return bit_cast<Share>(fields);
    }
    slot -= __shfl_sync(~0U, end, 31);
  }
  return {};
}

/// Starts to bring the first keys and values of a share into the L2 cache. That is harmless even if
/// they, or the ranges and pages that the share was found from, are yet to be written.
INLINE void prefetch_keys(const Problem& p, const Share& share, int key_head) {
#if __CUDA_ARCH__ >= 900
  constexpr int kRowBytes = kDepth * sizeof(Stored::Bits);
  constexpr int kTurns = kPrefetchedBytes / (2 * kKeys * kRowBytes);
  if (share.pieces == 0) return;
  const Span keys = share.own_keys();
  const int turn = threadIdx.x % 32 * kParts + threadIdx.x / 32;
  const int start = p.start_of(keys, kKeys) + turn * kKeys;
  const int count = smaller(kKeys, keys.end - start);
  if (turn >= kTurns || count <= 0) return;
  const auto prefetch_rows = [&](const Operand<Stored::Bits>& of) {
    const Stored::Bits* first = p.row(of, share.run.sequence, key_head, start);
    const int together = of.token_stride == kDepth ? count : 1;
#pragma unroll 1
    for (int row = 0; row < count; row += together) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first + row * of.token_stride),
                   "r"(together * kRowBytes));
    }
  };
  prefetch_rows(p.key);
  prefetch_rows(p.value);
#endif
}

INLINE void hand_over(const Queries& queries, float* partials, int rows) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float total = queries.total_of(row);
    if (lane / 4 + 8 * row >= rows) continue;
    float* to = partials + (lane / 4 + 8 * row) * kPartialFloats;
    queries.for_each_pair(row, [&](int feature, float sum, float next) {
      *reinterpret_cast<Chunk<float, 2>*>(to + feature) = {{sum, next}};
    });
    if (lane % 4 == 0) store_statistics(to, queries.largest[row], total);
  }
}

/// Whether all `count` blocks have now come here, and their stores can be read.
INLINE bool arrives_last(uint32* arrivals, int count) {
  __syncthreads();
  uint32 earlier = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(arrivals), "r"(count - 1)
                 : "memory");
  }
  return __syncthreads_or(earlier == count - 1);
}

template <class MasksAt, class Finish, class QueryAt, class... Writes>
INLINE void decode(const Problem& p, MasksAt masks, Finish finish, const Split& split,
                   QueryAt query_at, const Writes&... writes) {
  extern __shared__ __align__(16) uint8 memory[];
  __shared__ int written[sizeof...(Writes) > 0 ? offramp::cuda::kMostWrittenRows : 1];
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int lane = threadIdx.x % 32;
  const uint32 units = p.key_heads * split.row_tiles;
  if (const int writer = blockIdx.x - units * (p.sequences + split.spare); writer >= 0) {
    await_inputs();
    (writes.make(writer * kParts + warp - writes.listed_at), ...);
    return;
  }

  const int key_head = blockIdx.x % units / split.row_tiles;
  Share share;
#pragma unroll 1
  for (bool is_guess = true;; is_guess = false) {
    share = share_of(p, blockIdx.x / units, split.spare);
    if (!is_guess) break;
    prefetch_keys(p, share, key_head);
    await_inputs();
  }
  if (share.pieces == 0) return;

  const Run& run = share.run;
  const Span live = share.own_keys();
  uint8* const stages = memory + kQueryBytes + warp * kWarpBytes;
  const auto start_of = [&](int turn) {
    return p.start_of(live, kKeys) + (turn * kParts + warp) * kKeys;
  };
  const auto stage_at = [&](uint32 turn) { return stages + turn % kStages * 2 * kTurnBytes; };
  const auto fetch_turn = [&](int turn) {
    if (const int start = start_of(turn); start < live.end) {
      const uint32 to = __cvta_generic_to_shared(stage_at(turn));
      fetch_keys<32>(to, p, p.key, run.sequence, key_head, start, live);
      fetch_keys<32>(to + kTurnBytes, p, p.value, run.sequence, key_head, start, live);
    }
    end_fetches();
  };
#pragma unroll
  for (int turn = 0; turn < kStages; ++turn) fetch_turn(turn);

  const int group = p.heads / p.key_heads;
  const int first_row = blockIdx.x % split.row_tiles * 16;
  const int rows = smaller(run.queries.count() * group - first_row, 16);
  const auto head_of = [&](int row) { return key_head * group + uint32(first_row + row) % group; };
  const auto query_of = [&](int row) { return run.queries.first + uint32(first_row + row) / group; };
#pragma unroll 1
  for (int i = threadIdx.x; i < 16 * 2 * kSlices; i += kThreads) {
    const int row = i / (2 * kSlices);
    const int chunk = i % (2 * kSlices);
    Chunk<uint16, 8> eight = {};
    if (row < rows && chunk < kChunks) {
      query_at(eight.at, run.batch(), head_of(row), query_of(row), chunk);
    }
    reinterpret_cast<Chunk<uint16, 8>*>(memory + row * kQueryPitch)[chunk] = eight;
  }
  (writes.list(written), ...);
  const Span seen_by_all = run.queries.count() == 1 ? live : p.reach(run).all;
  __syncthreads();

  const Scoring scoring(p);
  Queries queries(__cvta_generic_to_shared(memory));
  queries.arrive();
#pragma unroll 1
  for (int turn = 0; start_of(turn) < live.end; ++turn) {
    const int start = start_of(turn);
    const auto await = [] {
      await_fetches<kStages - 1>();
      __syncwarp();
    };
    const auto mend = [&](const auto& write) {
#pragma unroll 1
      for (int part = write.has_keys ? 0 : 1; part <= (write.has_values ? 1 : 0); ++part) {
        const auto of = part == 0 ? p.key : p.value;
        write.mend(stage_at(turn) + part * kTurnBytes, p.row(of, run.sequence, key_head, start),
                   of.token_stride, {live.first - start, live.end - start}, written, await);
      }
    };
    (mend(writes), ...);
    await();

    const uint32 keys = __cvta_generic_to_shared(stage_at(turn));
    Queries::Scores scores = {};
    queries.score<true>(scores, keys, 0);
    if (!scoring.is_raw || start < seen_by_all.first || start + kKeys > seen_by_all.end) {
      Queries::for_each_score(scores, [&](float& score, int row, int key) {
        row = smaller(row, rows - 1);
        scoring.adjust(score, run.batch(), head_of(row), query_of(row), start + key,
                       p.seen(run.batch(), query_of(row)), masks);
      });
    }
    queries.weigh<false>(scores, scoring.factor);
    queries.add_values<true>(scores, keys + kTurnBytes, 0);
    __syncwarp();
    fetch_turn(turn + kStages);
  }
  hand_over(queries, reinterpret_cast<float*>(stages), rows);
  __syncthreads();

  // Calls `take(partial, row, feature)` with what the warps have handed over.
  const auto merge_warps = [&](auto take) {
#pragma unroll 1
    for (int i = threadIdx.x; i < rows * kChunks; i += kThreads) {
      Partial<8> partial;
      partial.merge(reinterpret_cast<float*>(memory + kQueryBytes) + i / kChunks * kPartialFloats,
                    i % kChunks * 8, kParts, kWarpBytes / sizeof(float), scoring.factor);
      take(partial, i / kChunks, i % kChunks * 8);
    }
  };
  if (share.pieces > 1) {
    const uint32 first_block = blockIdx.x - share.piece * units;
    const auto row_of = [&](int piece, int row) {
      return split.partials + ((first_block + piece * units) * split.rows + row) * kPartialFloats;
    };
    merge_warps([&](Partial<8>& partial, int row, int feature) {
      partial.store(row_of(share.piece, row), feature);
    });
    if (!arrives_last(split.arrivals + first_block, share.pieces)) return;
#pragma unroll 1
    for (int i = lane; i < rows * kChunks; i += 32) {
      Partial<8> partial;
      partial.merge(row_of(warp, i / kChunks), i % kChunks * 8,
                    (share.pieces - warp + kParts - 1) / kParts, row_of(kParts, 0) - row_of(0, 0),
                    scoring.factor);
      partial.store(reinterpret_cast<float*>(stages) + i / kChunks * kPartialFloats,
                    i % kChunks * 8);
    }
    __syncthreads();
  }
  merge_warps([&](Partial<8>& whole, int row, int feature) {
    whole.conclude(scoring, head_of(row), p.weighed(run.batch(), key_head, share.keys), feature);
    Chunk<uint32, 4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words.at[i] = encode_pair<Element>(whole.sum(2 * i), whole.sum(2 * i + 1));
    }
    const Index place = (run.batch() * p.queries + query_of(row)) * p.heads + head_of(row);
    finish(place * kChunks + feature / 8, words);
  });
}

// Attention of a few queries a sequence, which takes the time that reading the live keys does.
//
// The 16 rows of a warp are the queries of all the heads that share a key head. A sequence's keys
// are cut into pieces by their number, and each piece goes to a block. Its warps take turns at the
// keys, each with stages of its own, so none waits for another. The last block of a sequence to
// finish merges the pieces.
//
// Besides `masks` and `finish` it is given `query_at(to, batch, head, query, chunk)`, which stores
// eight elements of a query, and any `Write`s. With `kStartsEarly`, the ranges, the pages, the
// rows' numbers and the old keys and values are whole before it starts. They are then on their way
// while the kernel before it makes the queries.

#include "attention_mma.cuh"
#include "attention_partials.cuh"
#include "attention_writes.cuh"

constexpr int kMerged = offramp::cuda::merged_features(kDepth);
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

INLINE void hand_over(const Queries& queries, float* partials, int rows) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float total = queries.total_of(row);
    if (Queries::query_in(row) >= rows) continue;
    float* to = partials + Queries::query_in(row) * kPartialFloats;
    queries.for_each_pair(row, [&](int feature, float sum, float next) {
      *reinterpret_cast<Chunk<float, 2>*>(to + feature) = {{sum, next}};
    });
    if (threadIdx.x % 4 == 0) store_statistics(to, queries.largest[row], total);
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
  __shared__ __align__(16) int written[sizeof...(Writes) > 0 ? offramp::cuda::kMostWrittenRows : 4];
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const uint32 units = p.key_heads * split.row_tiles;
  if (!kStartsEarly) await_inputs();
  (writes.list(written), ...);
  if (const int writer = blockIdx.x - units * (p.sequences + split.spare); writer >= 0) {
    __syncthreads();
    (writes.make(writer, written), ...);
    return;
  }
  const Share share = share_of(p, blockIdx.x / units, split.spare);
  if (share.pieces == 0) {
    if (blockIdx.x == 0) await_inputs();
    return;
  }

  const Run& run = share.run;
  const int key_head = blockIdx.x % units / split.row_tiles;
  const int group = p.heads / p.key_heads;
  const int first_row = blockIdx.x % split.row_tiles * 16;
  const int rows = smaller(run.queries.count() * group - first_row, 16);
  const auto head_of = [&](int row) { return key_head * group + uint32(first_row + row) % group; };
  const auto query_of = [&](int row) {
    return run.queries.first + uint32(first_row + row) / group;
  };
  const auto own_row = [&](int row) { return smaller(Queries::query_in(row), rows - 1); };
  const Span seen[2] = {p.seen(run.batch(), query_of(own_row(0))),
                        p.seen(run.batch(), query_of(own_row(1)))};

  const Span live = share.own_keys();
  uint8* const stages = memory + kQueryBytes + warp * kWarpBytes;
  const auto stage_at = [&](uint32 turn) { return stages + turn % kStages * 2 * kTurnBytes; };
  Homes homes = {run.sequence, p.start_of(live, kKeys) + warp * kKeys, kParts * kKeys};
  const auto start_of = [&](int turn) { return homes.first + turn * homes.step; };
  int fetched[kStages] = {};  // The homes of the turns that are under way, in their order.
  const auto fetch_turn = [&](int turn) {
#pragma unroll
    for (int stage = 1; stage < kStages; ++stage) fetched[stage - 1] = fetched[stage];
    if (start_of(turn) < live.end) {
      const uint32 to = __cvta_generic_to_shared(stage_at(turn));
      fetched[kStages - 1] = homes.at(p, turn);
      fetch_keys<32>(to, to + kTurnBytes, p, fetched[kStages - 1], key_head, start_of(turn), live);
    }
    end_fetches();
  };
#pragma unroll 1
  for (int turn = 0; turn < kStages; ++turn) fetch_turn(turn);
  __syncthreads();

  const auto share_queries = [&] {
#pragma unroll 1
    for (int i = threadIdx.x; i < 16 * 2 * kSlices; i += kThreads) {
      const int row = i / (2 * kSlices);
      const int chunk = i % (2 * kSlices);
      Chunk<uint16, 8> eight = {};
      if (row < rows && chunk < kDepth / 8) {
        query_at(eight.at, run.batch(), head_of(row), query_of(row), chunk);
      }
      reinterpret_cast<Chunk<uint16, 8>*>(memory + row * kQueryPitch)[chunk] = eight;
    }
    __syncthreads();
  };

  const Scoring scoring(p);
  Queries queries(__cvta_generic_to_shared(memory));
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    const int start = start_of(turn);
    const auto await = [] {
      await_fetches<kStages - 1>();
      __syncwarp();
    };
    if (start < live.end) {
      const int part = threadIdx.x % 32 / 16;
      const auto of = part == 0 ? p.key : p.value;
      (writes.mend(stage_at(turn) + part * kTurnBytes, p.row(of, fetched[0], key_head, start),
                   of.token_stride, {live.first - start, live.end - start}, written, await),
       ...);
    }
    // Only now, so that the new keys and the queries are computed side by side.
    if (turn == 0) {
      await_inputs();
      release_successor();
      share_queries();
      queries.arrive();
    }
    if (start >= live.end) break;
    await();

    const uint32 keys = __cvta_generic_to_shared(stage_at(turn));
    Queries::Scores scores = {};
    queries.score<true>(scores, keys, 0);
    const Span by_both = seen[0].within(seen[1]);
    if (!scoring.is_raw || start < by_both.first || start + kKeys > by_both.end) {
      Queries::for_each_score(scores, [&](float& score, int row, int key) {
        scoring.adjust(score, run.batch(), head_of(own_row(row)), query_of(own_row(row)),
                       start + key, seen[row], masks);
      });
    }
    __syncwarp();
    queries.weigh<false>(scores, scoring.factor);
    queries.add_values<true>(scores, keys + kTurnBytes, 0);
    __syncwarp();
    fetch_turn(turn + kStages);
  }
  hand_over(queries, reinterpret_cast<float*>(stages), rows);
  __syncthreads();

  const auto for_own_features = [&](auto visit) {
#pragma unroll 1
    for (uint32 i = threadIdx.x * kMerged; i < rows * kDepth; i += kThreads * kMerged) {
      visit(i / kDepth, i % kDepth);
    }
  };
  const auto conclude = [&](Partial<kMerged>& whole, int row, int feature) {
    whole.conclude(scoring, head_of(row), p.weighed(run.batch(), key_head, share.keys), feature);
    Chunk<uint32, kMerged / 2> words;
#pragma unroll
    for (int i = 0; i < kMerged / 2; ++i) {
      words.at[i] = encode_pair<Element>(whole.sums.at[2 * i], whole.sums.at[2 * i + 1]);
    }
    const Index place = (run.batch() * p.queries + query_of(row)) * p.heads + head_of(row);
    finish(place * (kDepth / kMerged) + feature / kMerged, words);
  };
  const uint32 first_block = blockIdx.x - share.piece * units;
  float* const pieces = split.partials + first_block * split.rows * kPartialFloats;
  const int stride = units * split.rows * kPartialFloats;
  for_own_features([&](int row, int feature) {
    Partial<kMerged> own;
    own.merge<kParts>(reinterpret_cast<float*>(memory + kQueryBytes) + row * kPartialFloats,
                      feature, kParts, kWarpBytes / sizeof(float), scoring.factor);
    share.pieces == 1 ? conclude(own, row, feature)
                      : own.store(pieces + share.piece * stride + row * kPartialFloats, feature);
  });
  if (share.pieces == 1 || !arrives_last(split.arrivals + first_block, share.pieces)) return;
  for_own_features([&](int row, int feature) {
    Partial<kMerged> whole;
    whole.merge<16>(pieces + row * kPartialFloats, feature, share.pieces, stride, scoring.factor);
    conclude(whole, row, feature);
  });
}

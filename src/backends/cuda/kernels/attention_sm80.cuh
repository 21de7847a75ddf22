// Attention on 16-bit floats, from sm80 on. A block has neighbouring queries of one head, whose
// warps share each fetch of keys and values.

#include "attention_mma.cuh"
#include "attention_partials.cuh"

constexpr int kWarps = kBlocking.warps;
constexpr int kStageKeys = kBlocking.stage_keys();
constexpr int kKeyBytes = kBlocking.key_bytes();
constexpr int kStageBytes = kBlocking.stage_bytes();

// What passes between the warps that have the same queries is a column of floats for each lane.
constexpr int kColumnLength = 8 * kSlices + 4;

INLINE void hand_over(const Queries& queries, float* column) {
#pragma unroll
  for (int i = 0; i < 8 * kSlices; ++i) column[32 * (i + 4)] = queries.sums[i / 4][i % 4];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    column[32 * row] = queries.largest[row];
    column[32 * (row + 2)] = queries.total[row];
  }
}

INLINE void merge(Queries& queries, const float* column, float factor) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const Blend blend(queries.largest[row], column[32 * row], factor);
    queries.largest[row] = blend.most;
    queries.total[row] = queries.total[row] * blend.own + column[32 * (row + 2)] * blend.other;
#pragma unroll
    for (int i = 0; i < 4 * kSlices; ++i) {
      float& sum = queries.sums[i / 2][2 * row + i % 2];
      sum = sum * blend.own + column[32 * (i / 2 * 4 + 2 * row + i % 2 + 4)] * blend.other;
    }
  }
}

/// Through the warp's own rows of shared memory, so that each store is of 16 bytes.
template <class Finish>
INLINE void write(const Queries& queries, const Scoring& scoring, const Run& own, int head,
                  const Rows<Stored::Bits>& values, uint8* staging, Finish finish) {
  const Problem& p = scoring.p;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float total = queries.total_of(row);
    const float share = scoring.share(queries.largest[row], total, head);
    auto* pairs = reinterpret_cast<uint32*>(staging + Queries::query_in(row) * kQueryPitch);
    queries.for_each_pair(row, [&](int feature, float sum, float next) {
      pairs[feature / 2] = encode_pair<Element>(sum * share, next * share);
    });
    if (!kClearsNanRows || total == total) continue;
#pragma unroll 1
    for (int pair = lane % 4; pair < kDepth / 2; pair += 4) {
      pairs[pair] = encode_pair<Element>(weigh_by_zeros(values, 2 * pair),
                                         weigh_by_zeros(values, 2 * pair + 1));
    }
  }
  __syncwarp();
  const Index stride = p.heads * (kDepth / 8);
  const Index first = (own.batch() * p.queries + own.queries.first) * stride + head * (kDepth / 8);
#pragma unroll
  for (int start = 0; start < 2 * kDepth; start += 32) {
    const int row = (start + lane) / (kDepth / 8);
    const int chunk = (start + lane) % (kDepth / 8);
    if (row >= own.queries.count()) break;
    finish(first + row * stride + chunk,
           reinterpret_cast<const Chunk<uint32, 4>*>(staging + row * kQueryPitch)[chunk]);
  }
}

template <class MasksAt, class Finish>
INLINE void attend(const Problem& p, MasksAt masks, Finish finish, uint32 block = blockIdx.x,
                   bool may_skip = true) {
  extern __shared__ __align__(16) uint8 memory[];
  const uint32 shared = __cvta_generic_to_shared(memory);
  const auto stage_at = [&](uint32 turn) {
    return shared + kQueryBytes + turn % kStages * kStageBytes;
  };
  const int warp = __shfl_sync(~0U, threadIdx.x / 32 % kWarps, 0);
  const int part = __shfl_sync(~0U, threadIdx.x / 32 / kWarps, 0);
  const uint32 tiles = p.tiles(16 * kWarps);
  const int head = block / tiles % p.heads;
  const int key_head = head / (p.heads / p.key_heads);
  const Index batch = block / tiles / p.heads;
  await_inputs();
  release_successor();

  // Later queries may see more keys, so they go first.
  const Run tile = p.tile(batch, tiles - 1 - block % tiles, 16 * kWarps);
  if (kPaged && tile.queries.is_empty()) return;
  const int first_query = tile.queries.first;
  const int own_query = first_query + 16 * warp;
  const Run own = {tile.sequence, tile.queries.within({own_query, own_query + 16})};
  Span live = p.reach(tile).any;
  Reach reach = p.reach(own);
  // A model that only lowers the scores of later keys still reads them, which shows in its result
  // if they are huge or not finite. So they are checked, unless they are as quick to weigh.
  constexpr int kFewKeys = 128;
  const bool skips = kSkippingLimit == 0 || (may_skip && p.keys > kFewKeys);
  if (!skips) live.end = reach.any.end = p.keys;

  const int first_key = p.start_of(live, kKeys);
  const auto query_at = [&](int row) {
    return smaller(own_query + Queries::query_in(row), tile.queries.end - 1);
  };
  const Span ranges[2] = {p.seen(batch, query_at(0)), p.seen(batch, query_at(1))};
  Homes homes = {tile.sequence, first_key, kKeys};
  const auto fetch_block = [&](int turn) {
    if (const int start = first_key + turn * kStageKeys; start < live.end) {
#pragma unroll
      for (int each = 0; each < kParts; ++each) {
        const uint32 to = stage_at(turn) + each * kKeys * kKeyPitch;
        fetch_keys<kThreads>(to, to + kKeyBytes, p, homes.at(p, turn * kParts + each), key_head,
                             start + each * kKeys, live);
      }
    }
    end_fetches();
  };
  const Rows<uint16> rows = p.query.rows(batch, head, first_query, tile.queries.count());
  fetch<16 * kWarps, kThreads, kQueryPitch>(shared, rows.start, rows.stride, {0, rows.count});
  for (int turn = 0; turn < kStages - 1; ++turn) fetch_block(turn);

  if (kSkippingLimit > 0 && skips && p.keys_end(first_query + 1) < p.keys) {
    const int own_key = first_query + p.offset;
    if (!are_tame<kThreads, kDepth>(rows, p.key.rows(batch, key_head, own_key, p.keys - own_key),
                                    p.value.rows(batch, key_head, own_key, p.keys - own_key))) {
      await_fetches<0>();
      __syncthreads();
      live.end = reach.any.end = p.keys;
      for (int turn = 0; turn < kStages - 1; ++turn) fetch_block(turn);
    }
  }

  const Scoring scoring(p);
  const float factor = scoring.factor;
  Queries queries(shared + 16 * warp * kQueryPitch);
#pragma unroll 1
  for (int turn = 0; first_key + turn * kStageKeys < live.end; ++turn) {
    await_fetches<kStages - 2>();
    __syncthreads();
    fetch_block(turn + kStages - 1);
    if (turn == 0) queries.arrive();
    const int start = first_key + turn * kStageKeys + part * kKeys;
    const uint32 keys = stage_at(turn) + part * kKeys * kKeyPitch;
    const int sixteens = (reach.any.end - start + 15) / 16;
    if (own.queries.is_empty() || sixteens <= 0) continue;
    Queries::Scores scores = {};
    if (scoring.is_raw && start >= reach.all.first && start + kKeys <= reach.all.end) {
      queries.score<true>(scores, keys, sixteens);
      queries.weigh<true>(scores, factor);
      queries.add_values<true>(scores, keys + kKeyBytes, sixteens);
      continue;
    }
    queries.score<false>(scores, keys, sixteens);
    Queries::for_each_score(scores, [&](float& score, int row, int key) {
      const Span seen = kRanged ? ranges[row] : p.seen(batch, query_at(row));
      scoring.adjust(score, batch, head, query_at(row), start + key, seen, masks);
    });
    scoring.is_raw && !kHidesFinitely ? queries.weigh<true>(scores, factor)
                                      : queries.weigh<false>(scores, factor);
    queries.add_values<false>(scores, keys + kKeyBytes, sixteens);
  }
  // With no keys at all, the queries could still be arriving.
  if (first_key >= live.end) {
    await_fetches<0>();
    __syncthreads();
  }
  if constexpr (kParts > 1) {
    static_assert((kParts - 1) * kWarps * kColumnLength * 32 * 4 <= kStageBytes);
    const auto column_of = [&](int its_part) {
      return reinterpret_cast<float*>(memory + kQueryBytes) +
             ((its_part - 1) * kWarps + warp) * kColumnLength * 32 + threadIdx.x % 32;
    };
    __syncthreads();
    if (part > 0) hand_over(queries, column_of(part));
    __syncthreads();
    if (part > 0) return;
#pragma unroll
    for (int other = 1; other < kParts; ++other) merge(queries, column_of(other), factor);
  }
  __syncwarp();
  write(queries, scoring, own, head, p.weighed(batch, key_head, live),
        memory + 16 * warp * kQueryPitch, finish);
}

/// Follows a library that has skipped the later keys unchecked. Each block checks its own tokens,
/// and one that finds any at fault does their whole head again. There are as many queries as keys.
template <class MasksAt, class Finish>
INLINE void amend(const Problem& p, MasksAt masks, Finish finish) {
  const uint32 tiles = p.tiles(16 * kWarps);
  const int head = blockIdx.x / tiles % p.heads;
  const int key_head = head / (p.heads / p.key_heads);
  const Index batch = blockIdx.x / tiles / p.heads;
  const int first = blockIdx.x % tiles * 16 * kWarps;
  const int count = smaller(16 * kWarps, p.queries - first);
  await_inputs();
  release_successor();
  if (are_tame<kThreads, kDepth>(p.query.rows(batch, head, first, count),
                                 p.key.rows(batch, key_head, first, count),
                                 p.value.rows(batch, key_head, first, count))) {
    return;
  }
#pragma unroll 1
  for (uint32 tile = 0; tile < tiles; ++tile) {
    attend(p, masks, finish, blockIdx.x / tiles * tiles + tile, /*may_skip=*/false);
    __syncthreads();
  }
}

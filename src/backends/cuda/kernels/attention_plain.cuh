// Attention without matrix instructions, which reads only the keys that its queries see. A block
// has a few queries of one head, and its warps take 32 keys at a time.
//
// The generator defines kDepth, kQueries and kWarps.

#include "attention_scores.cuh"
// It needs what that defines.
#include "attention_partials.cuh"

constexpr int kThreads = 32 * kWarps;

/// What a warp knows of its queries. A lane has the sums of every 32nd feature.
struct Queries {
  static constexpr int kFeatures = (kDepth + 31) / 32;

  float sums[kQueries][kFeatures] = {};
  float largest[kQueries];
  float total[kQueries] = {};

  INLINE Queries() {
    for (float& score : largest) score = -infinity();
  }

  /// Turns the lane's own score of each 32 into a weight.
  INLINE void weigh(float (&scores)[kQueries][32], float factor) {
    const int lane = threadIdx.x % 32;
    float weights[kQueries];
#pragma unroll
    for (int query = 0; query < kQueries; ++query) {
      float most = largest[query];
      for (const float score : scores[query]) most = fmaxf(most, score);
      const Blend blend(largest[query], most, factor);
      weights[query] = rough_exp2((scores[query][lane] - Scoring::shift_for(most)) * factor);
      largest[query] = most;
      total[query] *= blend.own;
      for (float& sum : sums[query]) sum *= blend.own;
    }
    __syncwarp();
#pragma unroll
    for (int query = 0; query < kQueries; ++query) scores[query][lane] = weights[query];
  }

  INLINE void add_values(const float (&weights)[kQueries][32], const Stored::Bits* values,
                         Index stride, Span keys) {
#pragma unroll 8
    for (int key = keys.first; key < keys.end; ++key) {
#pragma unroll
      for (int i = 0; i < kFeatures; ++i) {
        const int feature = smaller<int>(32 * i + threadIdx.x % 32, kDepth - 1);
        const float value = Stored::decode(values[key * stride + feature]);
#pragma unroll
        for (int query = 0; query < kQueries; ++query)
          sums[query][i] += weights[query][key] * value;
      }
#pragma unroll
      for (int query = 0; query < kQueries; ++query) total[query] += weights[query][key];
    }
  }

  INLINE void hand_over(float (&rows)[kQueries][kPartialFloats]) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int query = 0; query < kQueries; ++query) {
#pragma unroll
      for (int i = 0; i < kFeatures; ++i) {
        if (32 * i + lane < kDepth) rows[query][32 * i + lane] = sums[query][i];
      }
      if (lane == 0) store_statistics(rows[query], largest[query], total[query]);
    }
  }
};

INLINE void score(float (&scores)[kQueries], const float (&queries)[kQueries][kDepth],
                  const Stored::Bits* key) {
  constexpr int kAtOnce = kDepth % 8 == 0 ? 4 : 1;
#pragma unroll 4
  for (int first = 0; first < kDepth; first += kAtOnce) {
    const auto features = *reinterpret_cast<const Chunk<Stored::Bits, kAtOnce>*>(key + first);
#pragma unroll
    for (int i = 0; i < kAtOnce * kQueries; ++i) {
      scores[i / kAtOnce] +=
          queries[i / kAtOnce][first + i % kAtOnce] * Stored::decode(features.at[i % kAtOnce]);
    }
  }
}

template <class MasksAt, class Finish>
INLINE void attend(const Problem& p, MasksAt masks, Finish finish) {
  __shared__ float elements[kQueries][kDepth];
  __shared__ float weights[kWarps][kQueries][32];
  __shared__ __align__(16) float partials[kWarps][kQueries][kPartialFloats];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const uint32 tiles = p.tiles(kQueries);
  const int head = blockIdx.x / tiles % p.heads;
  const int key_head = head / (p.heads / p.key_heads);
  const Index batch = blockIdx.x / tiles / p.heads;
  await_inputs();
  release_successor();

  const Run tile = p.tile(batch, tiles - 1 - blockIdx.x % tiles, kQueries);
  if (tile.queries.is_empty()) return;
  const auto query_at = [&](int row) {
    return smaller(tile.queries.first + row, tile.queries.end - 1);
  };
  for (int i = threadIdx.x; i < kQueries * kDepth; i += kThreads) {
    elements[i / kDepth][i % kDepth] =
        Element::decode(p.query.rows(batch, head, query_at(i / kDepth)).start[i % kDepth]);
  }
  const Span live = p.hull(tile);
  __syncthreads();

  const Scoring scoring(p);
  Queries queries;
  for (int start = p.start_of(live, 32) + 32 * warp; start < live.end; start += kThreads) {
    const int home = kPaged ? p.page_of(tile.sequence, start) : tile.sequence;
    float scores[kQueries] = {};
    if (live.holds(start + lane)) {
      score(scores, elements, p.row(p.key, home, key_head, start + lane));
    }
#pragma unroll
    for (int row = 0; row < kQueries; ++row) {
      scoring.adjust(scores[row], batch, head, query_at(row), start + lane,
                     p.seen(batch, query_at(row)), masks);
      weights[warp][row][lane] = scores[row];
    }
    __syncwarp();
    queries.weigh(weights[warp], scoring.factor);
    __syncwarp();
    queries.add_values(weights[warp], p.row(p.value, home, key_head, start), p.value.token_stride,
                       Span{0, 32}.within({live.first - start, live.end - start}));
    __syncwarp();
  }
  queries.hand_over(partials[warp]);
  __syncthreads();

  for (int i = threadIdx.x; i < tile.queries.count() * kDepth; i += kThreads) {
    Partial<1> whole;
    whole.merge<kWarps>(partials[0][i / kDepth], i % kDepth, kWarps, kQueries * kPartialFloats,
                        scoring.factor);
    whole.conclude(scoring, head, p.weighed(batch, key_head, live), i % kDepth);
    const Index row = (batch * p.queries + query_at(i / kDepth)) * p.heads + head;
    finish(row * kDepth + i % kDepth,
           bit_cast<Words<sizeof(Element::Bits)>>(Element::encode(whole.sums.at[0])));
  }
}

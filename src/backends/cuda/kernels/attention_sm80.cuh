// Attention on 16-bit floats, from sm80 on. Each warp has 16 queries, and passes over the keys in
// blocks of 64 with a running softmax, so the scores never leave its registers.
//
// The generator defines `multiply_add` and kBlocking, of "attention_layout.h".

#include "attention_scores.cuh"

constexpr int kDepth = kBlocking.depth;
constexpr int kWarps = kBlocking.warps;
constexpr int kStages = kBlocking.stages;
constexpr int kParts = kBlocking.parts;
constexpr int kKeys = kBlocking.kKeys;
constexpr int kSlices = kBlocking.slices();
constexpr int kThreads = kBlocking.threads();
constexpr int kStageKeys = kBlocking.stage_keys();
constexpr int kRowBytes = kBlocking.row_bytes();
constexpr int kQueryBytes = kBlocking.query_bytes();
constexpr int kKeyBytes = kBlocking.key_bytes();
constexpr int kStageBytes = kBlocking.stage_bytes();

/// Starts to copy rows into shared memory. What lies beyond the tensor becomes zero.
template <int kRows>
INLINE void fetch(uint32 to, const uint16* from, Index stride, int first, int end) {
  constexpr int kPerRow = 2 * kSlices;
#pragma unroll
  for (int start = 0; start < kRows * kPerRow; start += kThreads) {
    const uint32 row = (start + threadIdx.x) / kPerRow;
    const uint32 chunk = (start + threadIdx.x) % kPerRow;
    if (kRows * kPerRow % kThreads != 0 && row >= kRows) break;
    const bool is_real = first + int(row) < end && chunk * 8 < kDepth;
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + row * kRowBytes + chunk * 16),
        "l"(is_real ? from + Index(first + row) * stride + chunk * 8 : from), "r"(is_real ? 16 : 0)
        : "memory");
  }
}

INLINE void read_matrices(uint32 (&to)[4], uint32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address));
}

INLINE void read_transposed(uint32 (&to)[4], uint32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address));
}

/// A thread holds two neighbouring columns of each eight, in two rows that lie 8 apart.
struct Queries {
  uint32 elements[kSlices][4];
  float sums[2 * kSlices][4] = {};
  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {};

  using Scores = float[kKeys / 8][4];

  template <bool kWhole>
  INLINE void score(Scores& scores, uint32 keys, int sixteens) const {
    const int lane = threadIdx.x % 32;
    keys += (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
#pragma unroll
    for (int part = 0; part < kKeys / 16; ++part) {
      if (!kWhole && part >= sixteens) break;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        uint32 key[4];
        read_matrices(key, keys + part * 16 * kRowBytes + slice * 32);
        multiply_add(scores[2 * part], elements[slice], key[0], key[1]);
        multiply_add(scores[2 * part + 1], elements[slice], key[2], key[3]);
      }
    }
  }

  /// Turns scores into weights. With `kRaw` they are too small for `factor` to overflow them.
  template <bool kRaw>
  INLINE void weigh(Scores& scores, float factor) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float most = largest[row];
#pragma unroll
      for (auto& four : scores) most = fmaxf(most, fmaxf(four[2 * row], four[2 * row + 1]));
      most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
      most = fmaxf(most, __shfl_xor_sync(~0U, most, 2));
      const float shift = most == -infinity() ? 0 : most;
      const float decay = rough_exp2((largest[row] - shift) * factor);
      largest[row] = most;
      total[row] *= decay;
#pragma unroll
      for (int i = 2 * row; i < 2 * row + 2; ++i) {
#pragma unroll
        for (auto& four : sums) four[i] *= decay;
#pragma unroll
        for (auto& four : scores) {
          four[i] = rough_exp2(kRaw ? fmaf(four[i], factor, -shift * factor)
                                    : (four[i] - shift) * factor);
          total[row] += four[i];
        }
      }
    }
  }

  template <bool kWhole>
  INLINE void add_values(const Scores& weights, uint32 values, int sixteens) {
    const int lane = threadIdx.x % 32;
    values += lane % 16 * kRowBytes + lane / 16 * 16;
#pragma unroll
    for (int part = 0; part < kKeys / 16; ++part) {
      if (!kWhole && part >= sixteens) break;
      uint32 packed[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = weights[2 * part + i / 2] + i % 2 * 2;
        packed[i] = encode_pair<Element>(pair[0], pair[1]);
      }
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        uint32 value[4];
        read_transposed(value, values + part * 16 * kRowBytes + slice * 32);
        multiply_add(sums[2 * slice], packed, value[0], value[1]);
        multiply_add(sums[2 * slice + 1], packed, value[2], value[3]);
      }
    }
  }

  // What passes between warps is a column of floats for each lane.
  static constexpr int kColumnLength = 8 * kSlices + 4;

  INLINE void hand_over(float* column) const {
#pragma unroll
    for (int i = 0; i < 8 * kSlices; ++i) column[32 * (i + 4)] = sums[i / 4][i % 4];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      column[32 * row] = largest[row];
      column[32 * (row + 2)] = total[row];
    }
  }

  INLINE void merge(const float* column, float factor) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float most = fmaxf(largest[row], column[32 * row]);
      const float shift = most == -infinity() ? 0 : most;
      const float own = rough_exp2((largest[row] - shift) * factor);
      const float other = rough_exp2((column[32 * row] - shift) * factor);
      largest[row] = most;
      total[row] = total[row] * own + column[32 * (row + 2)] * other;
#pragma unroll
      for (int i = 0; i < 4 * kSlices; ++i) {
        float& sum = sums[i / 2][2 * row + i % 2];
        sum = sum * own + column[32 * (i / 2 * 4 + 2 * row + i % 2 + 4)] * other;
      }
    }
  }

  /// This thread's part of a row of the result: zeros, but NaN where a value is not finite.
  /// It is seldom needed, so it is kept out of the way of the instructions that are.
  static __noinline__ void weigh_by_zeros(uint32* pairs, Rows values) {
#pragma unroll 1
    for (int pair = threadIdx.x % 4; pair < kDepth / 2; pair += 4) {
      float both[2] = {};
#pragma unroll 1
      for (int key = 0; key < values.count; ++key) {
        const uint16* value = values.start + key * values.stride + 2 * pair;
        for (int i = 0; i < 2; ++i) both[i] += 0 * Element::decode(value[i]);
      }
      pairs[pair] = encode_pair<Element>(both[0], both[1]);
    }
  }

  /// Through the warp's own rows of shared memory, so that each store is of 16 bytes.
  template <class Finish>
  INLINE void write(uint8* staging, Index first, Index stride, int rows, const Rows& values,
                    Finish finish) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float all = total[row] + __shfl_xor_sync(~0U, total[row], 1);
      all += __shfl_xor_sync(~0U, all, 2);
      // A blind query's sums are zeros, which an infinite share turns into the softmax's NaN.
      const bool is_cleared = all == 0 && (kClearsBlindRows || kClearsNanRows || values.count == 0);
      const float share = is_cleared ? 0 : rough_reciprocal(all);
      auto* pairs = reinterpret_cast<uint32*>(staging + (lane / 4 + 8 * row) * kRowBytes);
#pragma unroll
      for (int part = 0; part < kDepth / 8; ++part) {
        pairs[4 * part + lane % 4] =
            encode_pair<Element>(sums[part][2 * row] * share, sums[part][2 * row + 1] * share);
      }
      if (kClearsNanRows && all != all) weigh_by_zeros(pairs, values);
    }
    __syncwarp();
#pragma unroll
    for (int start = 0; start < 2 * kDepth; start += 32) {
      const int row = (start + lane) / (kDepth / 8);
      const int chunk = (start + lane) % (kDepth / 8);
      if (row >= smaller(rows, 16)) break;
      finish(first + row * stride + chunk,
             reinterpret_cast<const Chunk<uint32, 4>*>(staging + row * kRowBytes)[chunk]);
    }
  }
};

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
  const int lane = threadIdx.x % 32;
  const uint32 tiles = (p.queries + 16 * kWarps - 1) / (16 * kWarps);
  const int head = block / tiles % p.heads;
  const Index batch = block / tiles / p.heads;
  // Later queries may see more keys, so they go first.
  const int first_query = (tiles - 1 - block % tiles) * 16 * kWarps;
  const int own_query = first_query + 16 * warp;
  const int first_key = p.first_key(first_query);
  // A model that only lowers the scores of later keys still reads them, which shows in its result
  // if they are huge or not finite. So they are checked, unless they are as quick to weigh.
  constexpr int kFewKeys = 128;
  bool skips = kSkippingLimit == 0 || (may_skip && p.keys > kFewKeys);
  int end = skips ? p.keys_end(first_query + 16 * kWarps) : p.keys;

  const int key_head = head / (p.heads / p.key_heads);
  const auto fetch_block = [&](int turn) {
    if (const int start = first_key + turn * kStageKeys; start < end) {
      fetch<kStageKeys>(stage_at(turn), p.key.rows(batch, key_head).start, p.key.token_stride,
                        start, end);
      fetch<kStageKeys>(stage_at(turn) + kKeyBytes, p.value.rows(batch, key_head).start,
                        p.value.token_stride, start, end);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  await_inputs();
  release_successor();
  fetch<16 * kWarps>(shared, p.query.rows(batch, head).start, p.query.token_stride, first_query,
                     p.queries);
  for (int turn = 0; turn < kStages - 1; ++turn) fetch_block(turn);

  if (kSkippingLimit > 0 && skips && p.keys_end(first_query + 1) < p.keys) {
    const int own_key = first_query + p.offset;
    skips = are_tame<kThreads, kDepth>(
        p.query.rows(batch, head, first_query, smaller(16 * kWarps, p.queries - first_query)),
        p.key.rows(batch, key_head, own_key, p.keys - own_key),
        p.value.rows(batch, key_head, own_key, p.keys - own_key));
    if (!skips) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      end = p.keys;
      for (int turn = 0; turn < kStages - 1; ++turn) fetch_block(turn);
    }
  }

  const Scoring scoring(p);
  const float factor = scoring.factor;
  Queries queries;
#pragma unroll 1
  for (int turn = 0; first_key + turn * kStageKeys < end; ++turn) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    fetch_block(turn + kStages - 1);
    if (turn == 0) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        read_matrices(queries.elements[slice],
                      shared + (16 * warp + lane % 16) * kRowBytes + lane / 16 * 16 + slice * 32);
      }
    }
    const int start = first_key + turn * kStageKeys + part * kKeys;
    const uint32 keys = stage_at(turn) + part * kKeys * kRowBytes;
    const int sixteens = ((skips ? p.keys_end(own_query + 16) : p.keys) - start + 15) / 16;
    if (own_query >= p.queries || sixteens <= 0) continue;
    const bool sees_all =
        start + kKeys <= p.keys_end(own_query + 1) && !p.is_early(start, own_query + 15);
    Queries::Scores scores = {};
    if (scoring.is_raw && sees_all) {
      queries.score<true>(scores, keys, sixteens);
      queries.weigh<true>(scores, factor);
      queries.add_values<true>(scores, keys + kKeyBytes, sixteens);
      continue;
    }
    queries.score<false>(scores, keys, sixteens);
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int query = smaller(own_query + lane / 4 + i / 2 % 2 * 8, p.queries - 1);
      const int key = start + i / 4 * 8 + lane % 4 * 2 + i % 2;
      scoring.adjust(scores[i / 4][i % 4], batch, head, query, key, masks);
    }
    scoring.is_raw && !kHidesFinitely ? queries.weigh<true>(scores, factor)
                                      : queries.weigh<false>(scores, factor);
    queries.add_values<false>(scores, keys + kKeyBytes, sixteens);
  }
  // With no keys at all, the queries could still be arriving.
  if (first_key >= end) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }
  if constexpr (kParts > 1) {
    static_assert((kParts - 1) * kWarps * Queries::kColumnLength * 32 * 4 <= kStageBytes);
    const auto column_of = [&](int its_part) {
      return reinterpret_cast<float*>(memory + kQueryBytes) +
             ((its_part - 1) * kWarps + warp) * Queries::kColumnLength * 32 + lane;
    };
    __syncthreads();
    if (part > 0) queries.hand_over(column_of(part));
    __syncthreads();
    if (part > 0) return;
#pragma unroll
    for (int other = 1; other < kParts; ++other) queries.merge(column_of(other), factor);
  }
  __syncwarp();
  const Index stride = p.heads * (kDepth / 8);
  queries.write(memory + 16 * warp * kRowBytes,
                (batch * p.queries + own_query) * stride + head * (kDepth / 8), stride,
                p.queries - own_query, p.value.rows(batch, key_head, 0, p.keys), finish);
}

/// Follows a library that has skipped the later keys unchecked. Each block checks its own tokens,
/// and one that finds any at fault does their whole head again. There are as many queries as keys.
template <class MasksAt, class Finish>
INLINE void amend(const Problem& p, MasksAt masks, Finish finish) {
  const uint32 tiles = (p.queries + 16 * kWarps - 1) / (16 * kWarps);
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

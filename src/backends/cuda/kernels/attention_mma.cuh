// What one warp does in a main loop on `mma.sync`. It has 16 queries, and passes over the keys with
// a running softmax, so the scores never leave its registers.
//
// The generator defines `multiply_add` and kBlocking, of "attention_layout.h".

#include "attention_scores.cuh"
#include "sm80.cuh"

constexpr int kDepth = kBlocking.depth;
constexpr int kStages = kBlocking.stages;
constexpr int kParts = kBlocking.parts;
constexpr int kKeys = kBlocking.keys;
constexpr int kSlices = kBlocking.slices();
constexpr int kThreads = kBlocking.threads();
constexpr int kQueryPitch = kBlocking.pitch(2);
constexpr int kKeyPitch = kBlocking.pitch(kBlocking.stored_bytes);
constexpr int kQueryBytes = kBlocking.query_bytes();
constexpr bool kStoresBytes = kBlocking.stored_bytes == 1;

/// `kTeam` threads start to copy rows into shared memory. Those that are not `real` become zeros.
template <int kRows, int kTeam, int kPitch, class Bits>
INLINE void fetch(uint32 to, const Bits* from, Index stride, Span real) {
  constexpr int kPerChunk = 16 / sizeof(Bits);
  constexpr int kPerRow = 16 * kSlices / kPerChunk;
  const uint32 member = kTeam == kThreads ? threadIdx.x : threadIdx.x % kTeam;
  // Mostly a thread keeps to one column, and its addresses differ by constants.
  constexpr bool kKeepsColumn = kTeam % kPerRow == 0;
  const uint32 own_row = kKeepsColumn ? member / kPerRow : 0;
  const uint32 own_chunk = kKeepsColumn ? member % kPerRow : 0;
  to += own_row * kPitch + own_chunk * 16;
  from += Index(own_row) * stride + own_chunk * kPerChunk;
  real = {real.first - int(own_row), real.end - int(own_row)};
#pragma unroll
  for (int start = 0; start < kRows * kPerRow; start += kTeam) {
    const int row = (start + (kKeepsColumn ? 0 : member)) / kPerRow;
    const int chunk = kKeepsColumn ? 0 : (start + member) % kPerRow;
    if (kRows * kPerRow % kTeam != 0 && own_row + row >= kRows) break;
    const bool is_real = (!kPaged || row >= real.first) && row < real.end &&
                         (own_chunk + chunk) * kPerChunk < kDepth;
    fetch_bytes<16>(to + row * kPitch + chunk * 16, from + Index(row) * stride + chunk * kPerChunk,
                    is_real);
  }
}

/// Likewise `kKeys` of one head's keys from `start` on, as far as they are `live`, and their
/// values.
template <int kTeam>
INLINE void fetch_keys(uint32 keys, uint32 values, const Problem& p, int home, int key_head,
                       int start, Span live) {
  const Span real = {live.first - start, live.end - start};
  fetch<kKeys, kTeam, kKeyPitch>(keys, p.row(p.key, home, key_head, start), p.key.token_stride,
                                 real);
  fetch<kKeys, kTeam, kKeyPitch>(values, p.row(p.value, home, key_head, start),
                                 p.value.token_stride, real);
}

/// What `Problem::row` needs for the keys `first`, `first + step` and so on, which a warp asks for
/// in that order. A load would wait for all the fetches before it, so one serves 32 turns.
struct Homes {
  int sequence, first, step;
  int page = 0;

  INLINE int at(const Problem& p, int turn) {
    if (!kPaged) return sequence;
    if (turn % 32 == 0) page = p.page_of(sequence, first + (turn + threadIdx.x % 32) * step);
    return __shfl_sync(~0U, page, turn % 32);
  }
};

INLINE void read_transposed(uint32 (&to)[4], uint32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address));
}

/// Two of the bytes of `codes`, which `kChoice` numbers, as a pair of `Element`s.
template <int kChoice>
INLINE uint32 widen(uint32 codes) {
  uint32 halves;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16(__byte_perm(codes, 0, kChoice))));
#else
  // The bits lie in a float16 as those of a number 256 times smaller. Only NaN's carry over.
  const uint32 high = __byte_perm(codes, 0, (kChoice & 0xf0) << 8 | (kChoice & 0xf) << 4 | 0x404);
  const uint32 size = (high & 0x7f007f00) >> 1;
  const uint32 nans = ((size + 0x00800080) >> 14 & 0x00010001) * 0x7c00;
  asm("mul.f16x2 %0, %1, %2;"
      : "=r"(halves)
      : "r"((high & 0x80008000) | size | nans), "r"(0x5c005c00));
#endif
  if (kIsFloat16) return halves;
  return __byte_perm(bit_cast<uint32>(Float16::decode(halves)),
                     bit_cast<uint32>(Float16::decode(halves >> 16)), 0x7632);
}

/// A thread holds two neighbouring columns of each eight, in two rows that lie 8 apart. Keys and
/// values in bytes give it four neighbouring features of each 16 instead, and its queries and its
/// sums follow suit.
struct Queries {
  // Short turns are for blocks of many warps, which have few registers each.
  static constexpr bool kInRegisters = kDepth <= (kKeys > 16 ? 128 : 64);

  uint32 address;  // Of the first, in shared memory.
  uint32 elements[kInRegisters ? kSlices : 1][4];
  float sums[2 * kSlices][4] = {};
  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {};

  using Scores = float[kKeys / 8][4];

  INLINE explicit Queries(uint32 shared) : address(shared) {}

  INLINE void read_slice(uint32 (&to)[4], int slice) const {
    const int lane = threadIdx.x % 32;
    if (!kStoresBytes) {
      return read_matrices(to, address + lane % 16 * kQueryPitch + lane / 16 * 16 + slice * 32);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                   : "=r"(to[row]), "=r"(to[row + 2])
                   : "r"(address + (lane / 4 + 8 * row) * kQueryPitch + lane % 4 * 8 + slice * 32));
    }
  }

  /// Once they are in shared memory.
  INLINE void arrive() {
    if constexpr (kInRegisters) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) read_slice(elements[slice], slice);
    }
  }

  /// 16 features of 16 keys.
  static INLINE void read_keys(uint32 (&to)[4], uint32 keys) {
    const int lane = threadIdx.x % 32;
    if (!kStoresBytes) {
      return read_matrices(to, keys + (lane / 16 * 8 + lane % 8) * kKeyPitch + lane / 8 % 2 * 16);
    }
    uint32 codes[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(codes[0]), "=r"(codes[1])
                 : "r"(keys + lane % 16 * kKeyPitch));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      to[2 * i] = widen<0x10>(codes[i]);
      to[2 * i + 1] = widen<0x32>(codes[i]);
    }
  }

  static INLINE void read_values(uint32 (&to)[4], uint32 values) {
    const int lane = threadIdx.x % 32;
    if (!kStoresBytes) return read_transposed(to, values + lane % 16 * kKeyPitch + lane / 16 * 16);
    uint32 codes[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(codes[0]), "=r"(codes[1])
                 : "r"(values + lane % 16 * kKeyPitch));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      to[i] = widen<0x20>(codes[i]);
      to[i + 2] = widen<0x31>(codes[i]);
    }
  }

  template <bool kWhole>
  INLINE void score(Scores& scores, uint32 keys, int sixteens) {
#pragma unroll
    for (int part = 0; part < kKeys / 16; ++part) {
      if (!kWhole && part >= sixteens) break;
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        uint32(&query)[4] = elements[kInRegisters ? slice : 0];
        if (!kInRegisters) read_slice(query, slice);
        uint32 key[4];
        read_keys(key, keys + part * 16 * kKeyPitch + slice * 16 * sizeof(Stored::Bits));
        multiply_add(scores[2 * part], query, key[0], key[1]);
        multiply_add(scores[2 * part + 1], query, key[2], key[3]);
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
      const float shift = Scoring::shift_for(most);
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
        read_values(value, values + part * 16 * kKeyPitch + slice * 16 * sizeof(Stored::Bits));
        multiply_add(sums[2 * slice], packed, value[0], value[1]);
        multiply_add(sums[2 * slice + 1], packed, value[2], value[3]);
      }
    }
  }

  /// Which of the warp's queries this thread's first or second row is.
  static INLINE int query_in(int row) { return threadIdx.x % 32 / 4 + 8 * row; }

  /// Calls `visit(score, row, key)` for this thread's scores. Keys count from the turn's first.
  template <class Visit>
  static INLINE void for_each_score(Scores& scores, Visit visit) {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      visit(scores[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
    }
  }

  /// Calls `visit(feature, sum, next_sum)` for this thread's pairs in the first or second row.
  template <class Visit>
  INLINE void for_each_pair(int row, Visit visit) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < kDepth / 8; ++part) {
      if (kStoresBytes) {
        const int i = 2 * row + part % 2;
        visit(part / 2 * 16 + lane % 4 * 4 + part % 2 * 2, sums[part & ~1][i], sums[part | 1][i]);
      } else {
        visit(part * 8 + lane % 4 * 2, sums[part][2 * row], sums[part][2 * row + 1]);
      }
    }
  }

  /// Of all the weights in the first or second row.
  INLINE float total_of(int row) const {
    const float half = total[row] + __shfl_xor_sync(~0U, total[row], 1);
    return half + __shfl_xor_sync(~0U, half, 2);
  }
};

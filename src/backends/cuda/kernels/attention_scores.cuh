// What attention means, whatever main loop runs it: its operands, its window, and what becomes of a
// score before the softmax.
//
// The generator defines `Element`, and the constants that stand for the operator's ways of hiding
// and guarding. A main loop is given a `Problem` and two functions:
//   masks(batch, head, query, key)  gives a score's `Masks`
//   finish(chunk, words)            takes eight elements of the result

/// Some rows of one head.
struct Rows {
  const uint16* start;
  Index stride;
  int count;
};

struct Operand {
  const uint16* start;
  Index batch_stride, head_stride, token_stride;

  INLINE Rows rows(Index batch, int head, int first = 0, int count = 0) const {
    return {start + batch * batch_stride + head * head_stride + first * token_stride, token_stride,
            count};
  }
};

struct Problem {
  Operand query, key, value;
  int heads, key_heads, queries, keys;
  int offset, look_back, look_ahead;  // A negative reach has no bound.
  float scale, softcap;

  /// The window: the first key that `query` sees, and the end of those that the queries up to
  /// `queries_end` see.
  INLINE int first_key(int query) const {
    return look_back < 0 ? 0 : larger(query + offset - look_back, 0);
  }
  INLINE int keys_end(int queries_end) const {
    return look_ahead < 0 ? keys : smaller(keys, queries_end + offset + look_ahead);
  }
  INLINE bool is_early(int key, int query) const {
    return look_back >= 0 && key < query + offset - look_back;
  }
};

struct Masks {
  bool is_shown;
  float bias;
};

/// A weight is `exp2(score * factor)`, of an adjusted score.
struct Scoring {
  const Problem& p;
  bool is_raw;  ///< If so, `factor` has the scale, and a score in the window needs no adjusting.
  float factor;
  float low;  ///< For a hidden score.

  INLINE explicit Scoring(const Problem& problem) : p(problem) {
    constexpr float kLowest = -3.4e38F;
    is_raw = !kMasked && p.softcap <= 0 && p.scale > 0;
    factor = is_raw ? p.scale * kLog2E : kLog2E;
    low = !kHidesFinitely ? -infinity()
          : is_raw        ? fmaxf(kFiniteScore / p.scale, kLowest)
                          : kFiniteScore;
  }

  /// `key` may lie beyond the last.
  template <class MasksAt>
  INLINE void adjust(float& score, Index batch, int head, int query, int key,
                     const MasksAt& masks) const {
    if (!is_raw) score *= p.scale;
    if (p.softcap > 0) score = tanhf(score / p.softcap) * p.softcap;
    const Masks given = masks(batch, head, query, smaller(key, p.keys - 1));
    const bool is_beyond = p.is_early(key, query) || key >= p.keys_end(query + 1);
    if (!given.is_shown || (kSkippingLimit > 0 && is_beyond)) score = kReplaces ? low : score + low;
    if (kBiased) score += given.bias;
    if (kSkippingLimit > 0 ? key >= p.keys : is_beyond) score = -infinity();
  }
};

/// Whether the queries and keys are within `kSkippingLimit`, and the values finite. The whole block
/// shares the work and waits for it, so each thread has many loads under way.
template <int kThreads, int kDepth>
INLINE bool are_tame(const Rows& queries, const Rows& keys, const Rows& values) {
  constexpr int kPerRow = kDepth / 8;
  constexpr int kAtOnce = 4;
  const auto take = [](uint32& largest, const Rows& rows, uint32 chunk) {
    const int row = chunk / kPerRow;
    const auto words =
        load<8>(rows.start + row * rows.stride + chunk % kPerRow * 8, row < rows.count);
    // As integers, magnitudes keep their order, and NaN comes after infinity.
#pragma unroll
    for (const uint32 word : words.at) largest = __vmaxu2(largest, word & 0x7fff7fff);
  };
  uint32 factors = 0;
  uint32 terms = 0;
  const int chunks = larger(queries.count, keys.count) * kPerRow;
#pragma unroll 1
  for (int start = threadIdx.x; start < chunks; start += kAtOnce * kThreads) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      take(factors, queries, start + i * kThreads);
      take(factors, keys, start + i * kThreads);
      take(terms, values, start + i * kThreads);
    }
  }
  const auto decode = [](uint32 pair) {
    return Element::decode(larger(pair >> 16, pair & 0xffff));
  };
  return __syncthreads_and(decode(factors) <= kSkippingLimit && decode(terms) < infinity());
}

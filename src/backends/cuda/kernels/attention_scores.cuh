// What attention means, whatever main loop runs it: where its operands lie, which keys a query
// sees, and what becomes of a score before and after the softmax.
//
// The generator defines `Element`, `Stored` for the keys and values, and the constants that stand
// for the operator's optional operands and its ways of hiding and guarding. A main loop is given a
// `Problem` and two functions:
//   masks(batch, head, query, key)  gives a score's `Masks`
//   finish(chunk, words)            takes neighbouring elements of the result, mostly eight
//
// Dense attention has one sequence for each item of the batch. Paged attention has a batch of one,
// whose queries are those of all its sequences, and whose keys count from their sequence's first.
//
// Where there are ranges, a main loop calls `release_successor` only after `await_inputs`. Later
// layers count on that to read their own ranges and caches early.

/// The numbers from `first` up to `end`.
struct Span {
  int first, end;

  INLINE int count() const { return end - first; }
  INLINE bool is_empty() const { return end <= first; }
  INLINE bool holds(int number) const { return first <= number && number < end; }

  INLINE Span within(Span other) const {
    return {larger(first, other.first), smaller(end, other.end)};
  }

  /// The least span that holds the numbers of both.
  INLINE Span with(Span other) const {
    if (other.is_empty()) return *this;
    return is_empty() ? other : Span{smaller(first, other.first), larger(end, other.end)};
  }
};

/// Neighbouring queries of one sequence.
struct Run {
  int sequence;
  Span queries;

  INLINE Index batch() const { return kPaged ? 0 : sequence; }
};

/// The keys that `any` of some queries sees, and those that `all` of them see. Those outside `any`
/// may be NaN.
struct Reach {
  Span any, all;
};

/// Some rows of one head.
template <class Bits>
struct Rows {
  const Bits* start;
  Index stride;
  int count;
};

/// For keys and values in pages, a page stands where an item of the batch would.
template <class Bits>
struct Operand {
  const Bits* start;
  Index batch_stride, head_stride, token_stride;

  INLINE Rows<Bits> rows(Index batch, int head, int first = 0, int count = 0) const {
    return {start + batch * batch_stride + head * head_stride + first * token_stride, token_stride,
            count};
  }
};

struct Ranges {
  const uint32* start;
  Index batch_stride, query_stride;
};

struct Pages {
  const uint32* table;
  const uint32* starts;
  int count;
};

struct Problem {
  Operand<Element::Bits> query;
  Operand<Stored::Bits> key, value;
  int sequences, heads, key_heads, queries, keys;
  int offset, look_back, look_ahead;  // A negative reach has no bound.
  float scale, softcap;
  Ranges ranges;
  const float* sinks;
  Pages pages;

  /// The window: the first key that `query` sees, and the end of those that the queries up to
  /// `queries_end` see.
  INLINE int first_key(int query) const {
    return look_back < 0 ? 0 : larger(query + offset - look_back, 0);
  }
  INLINE int keys_end(int queries_end) const {
    return look_ahead < 0 ? keys : smaller(keys, queries_end + offset + look_ahead);
  }

  /// The keys within both the window and the range of a query.
  INLINE Span seen(Index batch, int query) const {
    const Span window = {first_key(query), keys_end(query + 1)};
    if (!kRanged) return window;
    const auto range =
        load<2>(ranges.start + batch * ranges.batch_stride + query * ranges.query_stride, true);
    return window.within({smaller(int(range.at[0]), keys), larger(int(range.at[1]), 0)});
  }

  /// The keys that any of a few queries sees.
  INLINE Span hull(const Run& run) const {
    Span found = {0, 0};
#pragma unroll 1
    for (int query = run.queries.first; query < run.queries.end; ++query) {
      found = found.with(seen(run.batch(), query));
    }
    return found;
  }

  /// Of any number of queries. A whole warp must ask.
  INLINE Reach reach(const Run& run) const {
    const auto [first, end] = run.queries;
    if (!kRanged) {
      return {{first_key(first), keys_end(end)}, {first_key(end - 1), keys_end(first + 1)}};
    }
    Reach found = {{0, 0}, {0, keys}};
    for (int query = first + threadIdx.x % 32; query < end; query += 32) {
      const Span own = seen(run.batch(), query);
      found = {found.any.with(own), found.all.within(own)};
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto other = [&](Span own) {
        return Span{__shfl_xor_sync(~0U, own.first, distance),
                    __shfl_xor_sync(~0U, own.end, distance)};
      };
      found = {found.any.with(other(found.any)), found.all.within(other(found.all))};
    }
    return found;
  }

  /// All the queries of a sequence.
  INLINE Run run_of(int sequence) const {
    if (!kPaged) return {sequence, {0, queries}};
    if (queries == sequences) return {sequence, {sequence, sequence + 1}};
    const auto start = [&](int of) { return smaller(larger(int(pages.starts[of]), 0), queries); };
    return {sequence, {start(sequence), start(sequence + 1)}};
  }

  /// Whether a sequence is left to "attention_decode.cuh", while another loop takes the others.
  static INLINE bool is_short(const Run& whole) {
    return kPaged && whole.queries.count() <= kFewQueries;
  }

  /// How many tiles of `size` queries an item of the batch has.
  INLINE int tiles(int size) const {
    return kPaged ? queries / size + sequences : (queries + size - 1) / size;
  }

  /// One of those. It may be empty, and is for a short sequence.
  INLINE Run tile(Index batch, int number, int size) const {
    if (!kPaged) return {int(batch), {number * size, smaller(number * size + size, queries)}};
    // This leaves room enough between sequences, and takes no running sum.
    const auto first_tile = [&](int of) { return run_of(of).queries.first / size + of; };
    int sequence = 0;
    for (int left = sequences; left > 1; left -= left / 2) {
      if (first_tile(sequence + left / 2) <= number) sequence += left / 2;
    }
    const Run whole = run_of(sequence);
    const int first = whole.queries.first + (number - first_tile(sequence)) * size;
    return {sequence, whole.queries.within({first, is_short(whole) ? first : first + size})};
  }

  INLINE int page_of(int sequence, int key) const {
    const int places = keys / kPageKeys;
    const int page = pages.table[Index(sequence) * places + smaller(key / kPageKeys, places - 1)];
    return smaller(larger(page, 0), pages.count - 1);
  }

  /// Where turns of `size` keys start that are to cover `span`, so that none crosses pages.
  static INLINE int start_of(Span span, int size) {
    return kPaged ? span.first / size * size : span.first;
  }

  /// The values that a query has a weight for, if those of its tile are `live`. Not for pages.
  INLINE Rows<Stored::Bits> weighed(Index batch, int key_head, Span live) const {
    return value.rows(batch, key_head, kRanged ? live.first : 0, kRanged ? live.count() : keys);
  }

  /// A row of `key` or `value`, in its page, or its sequence if there are no pages. Others follow
  /// it up to the end of that.
  static INLINE const Stored::Bits* row(const Operand<Stored::Bits>& of, int home, int key_head,
                                        int number) {
    return of.rows(home, key_head, kPaged ? uint32(number) % kPageKeys : number).start;
  }
};

struct Masks {
  bool is_shown;
  float bias;
};

/// A weight is `exp2(score * factor)`, of an adjusted score.
struct Scoring {
  const Problem& p;
  bool is_raw;  ///< If so, `factor` has the scale, and a score that is seen needs no adjusting.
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

  /// `seen` is the query's. `key` may lie beyond the last.
  template <class MasksAt>
  INLINE void adjust(float& score, Index batch, int head, int query, int key, Span seen,
                     const MasksAt& masks) const {
    if (!is_raw) score *= p.scale;
    if (p.softcap > 0) score = tanhf(score / p.softcap) * p.softcap;
    const Masks given = masks(batch, head, query, smaller(key, p.keys - 1));
    const bool is_beyond = ((kRanged || p.look_back >= 0) && key < seen.first) || key >= seen.end;
    if (!given.is_shown || (kSkippingLimit > 0 && is_beyond)) score = kReplaces ? low : score + low;
    if (kBiased) score += given.bias;
    if (kSkippingLimit > 0 ? key >= p.keys : is_beyond) score = -infinity();
  }

  /// What is taken from each score, given the largest.
  static INLINE float shift_for(float largest) { return largest == -infinity() ? 0 : largest; }

  /// The factor for a query's weighted sums, given its largest score and its weights' total.
  INLINE float share(float largest, float total, int head) const {
    if (kSinks) total += rough_exp2(p.sinks[head] * kLog2E - shift_for(largest) * factor);
    // A blind query's sums are zeros, which an infinite share turns into the softmax's NaN.
    constexpr bool kClears = kClearsBlindRows || kClearsNanRows || kSinks;
    return total == 0 && (kClears || p.keys == 0) ? 0 : rough_reciprocal(total);
  }
};

/// A feature of the result where `kClearsNanRows` applies: zero, but NaN if a value is not finite.
INLINE float weigh_by_zeros(const Rows<Stored::Bits>& values, int feature) {
  float sum = 0;
#pragma unroll 1
  for (int key = 0; key < values.count; ++key) {
    sum += 0 * Stored::decode(values.start[key * values.stride + feature]);
  }
  return sum;
}

#ifdef __CUDA_ARCH__
/// Whether the queries and keys are within `kSkippingLimit`, and the values finite. The whole block
/// shares the work and waits for it, so each thread has many loads under way.
template <int kThreads, int kDepth, class Bits>
INLINE bool are_tame(const Rows<uint16>& queries, const Rows<Bits>& keys,
                     const Rows<Bits>& values) {
  constexpr int kPerRow = kDepth / 8;
  constexpr int kAtOnce = 4;
  const auto take = [](uint32& largest, const auto& rows, uint32 chunk) {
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
#endif

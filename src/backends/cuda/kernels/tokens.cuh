// Draws a token from each row of logits, as `ops::DrawToken` says. Given: Element.
//
// The token whose logit and Gumbel noise sum highest has the softmax's distribution, so a draw is a
// search for a maximum. First each warp sums up a segment of a row. Then a block merges a row's
// summaries, and only for top-k and top-p reads those segments again that can still matter.

#include "random.cuh"

using Bits = Element::Bits;

/// A float as an integer of the same order. NaN is highest, and the zeros are equal.
INLINE uint32 rank_of(float x) {
  const uint32 bits = bit_cast<uint32>(x + 0.0F);
  return x != x ? ~0U : bits >> 31 ? ~bits : bits | 1U << 31;
}

INLINE float value_of(uint32 rank) { return bit_cast<float>(rank >> 31 ? rank ^ 1U << 31 : ~rank); }

/// A number and its token, ordered so that of equal numbers the first token wins.
INLINE uint64 entry(float x, int token) { return uint64(rank_of(x)) << 32 | ~uint32(token); }
INLINE int token_of(uint64 entry) { return ~int(entry); }
INLINE float number_of(uint64 entry) { return value_of(entry >> 32); }

struct Summary {
  uint64 best;    ///< By logit.
  uint64 winner;  ///< By logit less the best, and noise.
  float total;    ///< The sum of the exponentials, beside the best's.
  float mass;     ///< The same at the row's temperature.
};
static_assert(sizeof(Summary) == kSummaryBytes);

struct Problem {
  const Bits* logits;
  const float* temperatures;
  const int* top_k;
  const float* top_p;
  const int64* keys;
  Summary* summaries;
  int64 rows;
  int64 vocabulary;
  int64 segments;
};

constexpr int kTokensOfALane = kSegmentTokens / kWarp;

struct Row {
  const Bits* logits;
  int vocabulary;
  float temperature;
  uint64 key;

  INLINE Row(const Problem& problem, int64 row)
      : logits(problem.logits + row * problem.vocabulary),
        vocabulary(problem.vocabulary),
        temperature(problem.temperatures[row]),
        key(random_bits(problem.keys[2 * row], problem.keys[2 * row + 1])) {}

  static INLINE int token_at(int segment, int turn) {
    return segment * kSegmentTokens + turn * kWarp + threadIdx.x % kWarp;
  }

  INLINE float logit(int token) const {
    return token < vocabulary ? float(Element::decode(logits[token])) : -infinity();
  }

  INLINE void load(int segment, float (&own)[kTokensOfALane]) const {
#pragma unroll
    for (int turn = 0; turn < kTokensOfALane; ++turn) own[turn] = logit(token_at(segment, turn));
  }

  INLINE uint64 bid(float logit, float peak, int token) const {
    const float noise = -log(draw_exponential<float>(random_bits(key, token)));
    return logit == -infinity() ? 0 : entry((logit - peak) / temperature + noise, token);
  }
};

INLINE float weight(float logit, float peak, float temperature) {
  return logit == -infinity() ? 0 : __expf((logit - peak) / temperature);
}

struct Sum {
  template <class T>
  INLINE T operator()(T x, T y) const {
    return x + y;
  }
};

struct Highest {
  INLINE uint64 operator()(uint64 x, uint64 y) const { return x > y ? x : y; }
};

template <class T, class Merge>
INLINE T across_warp(T x, Merge merge) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    x = merge(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

KERNEL(sum_up_segments)(Problem problem) {
  release_successor();
  await_inputs();
  const int64 place = thread_number() / kWarp;
  if (place >= problem.rows * problem.segments) return;
  const Row row(problem, place / problem.segments);
  const int segment = place % problem.segments;
  float own[kTokensOfALane];
  row.load(segment, own);
  Summary summary = {};
#pragma unroll
  for (int turn = 0; turn < kTokensOfALane; ++turn) {
    summary.best = Highest()(summary.best, entry(own[turn], Row::token_at(segment, turn)));
  }
  summary.best = across_warp(summary.best, Highest());
  const float peak = number_of(summary.best);
#pragma unroll
  for (int turn = 0; turn < kTokensOfALane; ++turn) {
    summary.total += weight(own[turn], peak, 1);
    if (row.temperature > 0) {
      summary.mass += weight(own[turn], peak, row.temperature);
      summary.winner =
          Highest()(summary.winner, row.bid(own[turn], peak, Row::token_at(segment, turn)));
    }
  }
  summary.total = across_warp(summary.total, Sum());
  summary.mass = across_warp(summary.mass, Sum());
  summary.winner = across_warp(summary.winner, Highest());
  if (threadIdx.x % kWarp == 0) problem.summaries[place] = summary;
}

template <class T, class Merge>
INLINE T across_block(T x, Merge merge) {
  static_assert(kDrawingThreads == kWarp * kWarp);
  __shared__ T parts[kWarp];
  x = across_warp(x, merge);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) parts[threadIdx.x / kWarp] = x;
  __syncthreads();
  return across_warp(parts[threadIdx.x % kWarp], merge);
}

/// The highest rank at which the weights, summed from `top` down, reach `goal`. It is `floor` if
/// they never do. `walk(floor, visit)` shows at least the logits from that rank up. The weights are
/// integers, so that the order of the sums does not matter.
template <class Walk, class Weigh>
INLINE uint32 cut_off(Walk walk, Weigh weigh, uint32 goal, uint32 floor, uint32 top) {
  __shared__ uint32 bins[kDrawingThreads];
  __shared__ uint32 before_warp[kWarp];
  const uint32 lane = threadIdx.x % kWarp;
  for (uint32 low = floor;;) {
    int shift = 0;
    while ((top - low) >> shift >= kDrawingThreads) ++shift;
    bins[threadIdx.x] = 0;
    __syncthreads();
    walk(low, [&](float logit, int) {
      const uint32 rank = rank_of(logit);
      if (rank >= low && rank <= top) atomicAdd(&bins[(top - rank) >> shift], weigh(logit));
    });
    __syncthreads();
    const uint32 own = bins[threadIdx.x];
    uint32 sum = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint32 earlier = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane >= distance) sum += earlier;
    }
    if (lane == kWarp - 1) before_warp[threadIdx.x / kWarp] = sum;
    __syncthreads();
    sum += across_warp(lane < threadIdx.x / kWarp ? before_warp[lane] : 0, Sum());
    const bool reaches = sum >= goal && sum - own < goal;
    const uint64 found =
        across_block(reaches ? uint64(goal - (sum - own)) << 32 | threadIdx.x : 0, Highest());
    if (found == 0) return floor;
    goal = found >> 32;
    top -= uint32(found) << shift;
    if (shift == 0) return top;
    if ((top - low) >> shift != 0) low = top - (1U << shift) + 1;
  }
}

/// A block's view of a row whose segments are summed up.
struct Ballot : Row {
  const Summary* summaries;
  int segments;
  uint64 best = 0;
  float peak;

  INLINE Ballot(const Problem& problem, int64 row)
      : Row(problem, row),
        summaries(problem.summaries + row * problem.segments),
        segments(problem.segments) {
    best = merged([](const Summary& part) { return part.best; }, Highest());
    peak = number_of(best);
  }

  template <class Of, class Merge>
  INLINE auto merged(Of of, Merge merge) const -> decltype(of(*summaries)) {
    decltype(of(*summaries)) own = 0;
    for (int at = threadIdx.x; at < segments; at += kDrawingThreads) {
      own = merge(own, of(summaries[at]));
    }
    return across_block(own, merge);
  }

  INLINE float total(float Summary::* field, float heat) const {
    return merged(
        [&](const Summary& part) { return part.*field * weight(number_of(part.best), peak, heat); },
        Sum());
  }

  template <class Visit>
  INLINE void visit_tokens(uint32 floor, Visit visit) const {
    // Each lane looks at one summary, and the warp then reads the segments that pass.
    for (int first = threadIdx.x / kWarp; first < segments; first += kDrawingThreads) {
      const int own = first + threadIdx.x % kWarp * kWarp;
      uint32 passed =
          __ballot_sync(kAllLanes, own < segments && summaries[own].best >> 32 >= floor);
      for (; passed != 0; passed &= passed - 1) {
        const int segment = first + (__ffs(passed) - 1) * kWarp;
        float loaded[kTokensOfALane];
        load(segment, loaded);
#pragma unroll
        for (int turn = 0; turn < kTokensOfALane; ++turn) {
          if (rank_of(loaded[turn]) >= floor) visit(loaded[turn], token_at(segment, turn));
        }
      }
    }
  }

  INLINE float mass_from(uint32 floor) const {
    float own = 0;
    visit_tokens(floor, [&](float logit, int) { own += weight(logit, peak, temperature); });
    return across_block(own, Sum());
  }

  /// Where the segments' best tokens alone reach the goal, no lower token need be read.
  template <class Weigh>
  INLINE uint32 least_rank(Weigh weigh, uint32 goal, uint32 floor) const {
    const auto peaks = [&](uint32, auto visit) {
      for (int at = threadIdx.x; at < segments; at += kDrawingThreads) {
        visit(number_of(summaries[at].best), 0);
      }
    };
    const auto tokens = [&](uint32 low, auto visit) { visit_tokens(low, visit); };
    return cut_off(tokens, weigh, goal, cut_off(peaks, weigh, goal, floor, best >> 32), best >> 32);
  }

  INLINE int draw(int top_k, float top_p) const {
    if (!(temperature > 0) || !(fabsf(peak) < infinity())) return token_of(best);
    uint32 floor = rank_of(-infinity());
    float mass;
    if (top_k > 0 && top_k < vocabulary) {
      floor = least_rank([](float) { return 1U; }, top_k, floor);
      mass = top_p < 1 ? mass_from(floor) : 0;
    } else {
      const int winner = token_of(merged(
          [&](const Summary& part) {
            const float lead = (number_of(part.best) - peak) / temperature;
            return part.winner == 0 ? 0
                                    : entry(number_of(part.winner) + lead, token_of(part.winner));
          },
          Highest()));
      if (!(top_p < 1)) return winner;
      // Most winners among all are allowed, which one pass shows.
      mass = total(&Summary::mass, temperature);
      if (mass_from(rank_of(logit(winner)) + 1) < top_p * mass) return winner;
    }
    if (top_p < 1) {
      constexpr float kWhole = 0x1p31F;
      const auto share = [&](float logit) {
        return uint32(weight(logit, peak, temperature) * (kWhole / mass) + 0.5F);
      };
      floor = least_rank(share, uint32(larger(top_p * kWhole, 1.0F)), floor);
    }
    uint64 own = 0;
    visit_tokens(floor, [&](float logit, int token) { own = Highest()(own, bid(logit, peak, token)); });
    return token_of(across_block(own, Highest()));
  }
};

KERNEL_OF(kDrawingThreads, draw_tokens)(Problem problem, int* tokens, float* log_probabilities) {
  await_inputs();
  const Ballot ballot(problem, blockIdx.x);
  const int token = ballot.draw(problem.top_k[blockIdx.x], problem.top_p[blockIdx.x]);
  const float total = ballot.total(&Summary::total, 1);
  if (threadIdx.x != 0) return;
  tokens[blockIdx.x] = token;
  log_probabilities[blockIdx.x] = ballot.logit(token) - ballot.peak - log(total);
}

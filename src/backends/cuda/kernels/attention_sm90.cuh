// Attention on 16-bit floats, on sm90.
//
// A block stays on its multiprocessor and takes one tile of queries after another. Three warps have
// the copy engine fetch the queries, the keys and the values, and groups of four warps have 64 rows
// each. In its turn a group starts two products: the scores of a block of keys, and the weighted
// values of the block before. It computes the softmax while the other groups' products run. These
// steps run on from one tile into the next.
//
// The generator defines kStaging, of "attention_sm90_layout.h", `add_scores` and `add_values`.

#include "attention_tiles.cuh"
#include "sm90.cuh"

constexpr int kDepth = kStaging.depth;
constexpr int kGroups = kStaging.groups;
constexpr int kStages = kStaging.stages;
constexpr int kQueryStages = kStaging.query_stages;
constexpr int kPanels = kStaging.panels();
constexpr int kQueryBytes = kStaging.query_bytes();
constexpr int kKeyBytes = kStaging.key_bytes();
constexpr int kQueryPanelBytes = kQueryBytes / kPanels;
constexpr int kKeyPanelBytes = kKeyBytes / kPanels;

/// Stages in shared memory.
template <int kCount, int kStageBytes>
struct Stages : Ring<kCount> {
  uint32 first;

  INLINE uint32 at(uint32 turn) const { return first + turn % kCount * kStageBytes; }
};

struct Shared {
  using OfQueries = Stages<kQueryStages, kQueryBytes>;
  using OfKeys = Stages<kStages, kKeyBytes>;

  // A tile's result is written in the first step of the next, which may free a stage of queries.
  static constexpr int kTiles = 4;
  static_assert(kTiles >= kQueryStages + 2);
  static_assert(kTiles * sizeof(Tile) + OfQueries::kBytes + 2 * OfKeys::kBytes <=
                kStaging.kControlBytes);

  uint32 tiles;
  OfQueries queries;
  OfKeys keys, values;

  INLINE explicit Shared(uint32 base) {
    queries.first = base;
    keys.first = queries.first + kQueryStages * kQueryBytes;
    values.first = keys.first + kStages * kKeyBytes;
    tiles = values.first + kStages * kKeyBytes;
    queries.barriers = tiles + kTiles * sizeof(Tile);
    keys.barriers = queries.barriers + OfQueries::kBytes;
    values.barriers = keys.barriers + OfKeys::kBytes;
  }

  INLINE Tile& tile(uint32 number) const {
    return shared_at<Tile>(tiles + number % kTiles * sizeof(Tile));
  }
};

/// An operand as the copy engine finds it: by depth, head, token, and item of the batch or page.
struct Source {
  const TensorMap& map;
  int start;  // On the first axis.

  template <int kPanelBytes>
  INLINE void load(uint32 to, uint32 barrier, int head, int token, int item) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      load_box(to + panel * kPanelBytes, map, barrier, start + 64 * panel, head, token, item);
    }
  }
};

/// It also tells the other groups what their tiles are.
INLINE void load_queries(const Problem& p, const Source& source, const Shared& shared) {
  const auto& stages = shared.queries;
  uint32 number = 0;
  for_each_tile(p, [&](const Tile& tile) {
    if (is_first_lane()) {
      const int first = tile.run.queries.first;
      for (int panel = 0; kQueryStages == 1 && number > 0 && panel < kPanels; ++panel) {
        prefetch_box(source.map, source.start + 64 * panel, tile.head, first, tile.run.batch());
      }
      stages.wait_until_empty(number);
      shared.tile(number) = tile;
      expect_bytes(stages.full(number), kPanels * kQueries * kPacked * kRowBytes);
      source.load<kQueryPanelBytes>(stages.at(number), stages.full(number), tile.head, first,
                                    tile.run.batch());
    }
    __syncwarp();
    ++number;
  });
  if (!is_first_lane()) return;
  stages.wait_until_empty(number);
  shared.tile(number).blocks = 0;
  arrive(stages.full(number));
}

/// Or their values.
INLINE void load_keys(const Problem& p, const Source& source, const Shared::OfKeys& stages) {
  constexpr int kBoxes = kPaged ? kKeys / kPageKeys : 1;
  uint32 turn = 0;
  for_each_tile(p, [&](const Tile& tile) {
#pragma unroll 1
    for (int block = 0; is_first_lane() && block < tile.blocks; ++block, ++turn) {
      const int start = tile.start + block * kKeys;
      int items[kBoxes];
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const int sequence = tile.run.sequence;
        items[box] = kPaged ? p.page_of(sequence, start + box * kPageKeys) : sequence;
      }
      stages.wait_until_empty(turn);
      expect_bytes(stages.full(turn), kKeyBytes);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        source.load<kKeyPanelBytes>(stages.at(turn) + box * kPageKeys * kRowBytes,
                                    stages.full(turn), tile.key_head, kPaged ? 0 : start,
                                    items[box]);
      }
    }
    __syncwarp();
  });
}

// A thread holds two neighbouring columns of each eight, in two rows that lie 8 apart.

using Scores = float[kKeys / 2];
using Weights = uint32[kKeys / 16][4];
using Sums = float[kDepth / 2];

INLINE int own_row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half; }

/// A running softmax of two rows. Weights are relative to an anchor, which was once the largest
/// score. It lags behind while the weights stay within float16's range, so most steps neither seek
/// the largest score nor scale the sums.
struct Softmax {
  static constexpr float kLag = 8;  // In binary orders of magnitude.
  static constexpr float kLargestWeight = 32768;

  float anchor[2] = {-infinity(), -infinity()};
  float total[2] = {};  // Of this thread's columns.

  INLINE float total_of(int half) const {
    const float pair = total[half] + __shfl_xor_sync(~0U, total[half], 1);
    return pair + __shfl_xor_sync(~0U, pair, 2);
  }

  /// Whether the anchors had to move. If so, earlier sums must be scaled by `decay`.
  INLINE bool follow(const Scores& scores, float factor, float (&decay)[2]) {
    float most[2] = {-infinity(), -infinity()};
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      most[i % 2] = fmaxf(most[i % 2], fmaxf(scores[2 * i], scores[2 * i + 1]));
    }
    if (!__any_sync(~0U, fmaxf(most[0] - anchor[0], most[1] - anchor[1]) * factor > kLag)) {
      return false;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float old = anchor[half];
      most[half] = fmaxf(most[half], __shfl_xor_sync(~0U, most[half], 1));
      anchor[half] = fmaxf(old, fmaxf(most[half], __shfl_xor_sync(~0U, most[half], 2)));
      decay[half] = rough_exp2((old - Scoring::shift_for(anchor[half])) * factor);
      total[half] *= decay[half];
    }
    return true;
  }

  /// Gives what `follow` does. Unless it `follows` at once, it tries the anchors as they are.
  INLINE bool weigh(const Scores& scores, const Scoring& scoring, bool follows, Weights& weights,
                    float (&decay)[2]) {
    const float factor = scoring.factor;
    const bool cannot_overflow = scoring.is_raw && !kHidesFinitely;
    bool has_moved = false;
    float added[2];
#pragma unroll 1
    for (;; follows = true) {
      if (follows) has_moved = follow(scores, factor, decay);
      added[0] = added[1] = 0;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const float shift = Scoring::shift_for(anchor[i % 2]);
        const auto weight = [&](float score) {
          return rough_exp2(cannot_overflow ? fmaf(score, factor, -shift * factor)
                                            : (score - shift) * factor);
        };
        const float first = weight(scores[2 * i]);
        const float second = weight(scores[2 * i + 1]);
        added[i % 2] += first + second;
        weights[i / 4][i % 4] = encode_pair<Element>(first, second);
      }
      pin(weights);
      const bool is_adrift =
          fmaxf(added[0], added[1]) > kLargestWeight || fminf(anchor[0], anchor[1]) == -infinity();
      if (!__any_sync(~0U, is_adrift) || follows) break;
    }
    total[0] += added[0];
    total[1] += added[1];
    return has_moved;
  }
};

/// One group's work.
template <class MasksAt, class Finish>
struct Consumer {
  const Problem& p;
  const Scoring scoring;
  const Shared shared;
  const int group;
  MasksAt masks;
  Finish finish;

  uint32 number = 0;  // Of the tile whose scores are next,
  int block = 0;      // and of the block in it.
  uint32 turn = 0;    // The blocks of all tiles so far.
  Span seen[2];
  Softmax softmax;

  // Of the block before.
  Weights weights;
  Span kept;  // The values that may be read.
  bool adds;  // To the sums, rather than begin them.
  Sums sums;

  INLINE void start_scores(Scores& scores) const {
    const uint64 queries = operand_at(shared.queries.at(number) + group * 64 * kRowBytes);
    const uint64 keys = operand_at(shared.keys.at(turn));
    begin_products();
#pragma unroll
    for (int slice = 0; slice < (kDepth + 15) / 16; ++slice) {
      add_scores(scores, queries + slice / 4 * (kQueryPanelBytes / 16) + slice % 4 * 2,
                 keys + slice / 4 * (kKeyPanelBytes / 16) + slice % 4 * 2, slice);
    }
    commit_products();
  }

  /// A weight of zero would not hide a value that is not finite, so each group clears those that no
  /// query sees.
  INLINE void await_values() const {
    shared.values.wait_until_full(turn - 1);
    if (kept.count() == kKeys) return;
#pragma unroll 1
    for (int key = threadIdx.x % 128 / 8; key < kKeys; key += 16) {
      const uint32 row = shared.values.at(turn - 1) + key * kRowBytes + threadIdx.x % 8 * 16;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (!kept.holds(key)) shared_at<Chunk<uint32, 4>>(row + panel * kKeyPanelBytes) = {};
      }
    }
    publish_stores();
    synchronize_group(group);
  }

  INLINE void start_values() {
    await_values();
    const uint64 values = operand_at(shared.values.at(turn - 1), kKeyPanelBytes);
    begin_products();
#pragma unroll
    for (int slice = 0; slice < kKeys / 16; ++slice) {
      add_values(sums, weights[slice], values + slice * kRowBytes, adds || slice > 0);
    }
    commit_products();
  }

  INLINE void finish_values() {
    await_products<0>();
    pin(sums);
    pin(weights);
    if (is_first_lane()) arrive(shared.values.empty(turn - 1));
  }

  INLINE void adjust(Scores& scores, const Tile& described, int start) const {
    const Tile tile = described;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int row = own_row(i / 2 % 2);
      const int key = start + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      scoring.adjust(scores[i], tile.run.batch(), tile.head_of(row), tile.query_of(row), key,
                     seen[i / 2 % 2], masks);
    }
  }

  INLINE void write(const Tile& tile, const Softmax& ended) const {
    constexpr int kChunks = kDepth / 8;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_row(half);
      const float total = ended.total_of(half);
      const float share = scoring.share(ended.anchor[half], total, tile.head_of(row));
      const Index first =
          ((tile.run.batch() * p.queries + tile.query_of(row)) * p.heads + tile.head_of(row)) *
          kChunks;
      const bool is_cleared = kClearsNanRows && total != total;
      const bool is_written = tile.has_row(row) && !is_cleared;
      if (tile.has_row(row) && is_cleared) write_zeros(tile, first);
#pragma unroll
      for (int start = 0; start < kChunks; start += 4) {
        Chunk<uint32, 4> words = {};
#pragma unroll
        for (int i = 0; i < 4 && start + i < kChunks; ++i) {
          const float* pair = sums + 4 * (start + i) + 2 * half;
          words.at[i] = encode_pair<Element>(pair[0] * share, pair[1] * share);
        }
        transpose_among_four(words.at);
        const int chunk = start + threadIdx.x % 4;
        if (is_written && chunk < kChunks) finish(first + chunk, words);
      }
    }
  }

  INLINE void write_zeros(const Tile& tile, Index first) const {
    const auto values = p.weighed(tile.run.batch(), tile.key_head, tile.reach.any);
#pragma unroll 1
    for (int chunk = threadIdx.x % 4; chunk < kDepth / 8; chunk += 4) {
      Chunk<uint32, 4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words.at[i] = encode_pair<Element>(weigh_by_zeros(values, 8 * chunk + 2 * i),
                                           weigh_by_zeros(values, 8 * chunk + 2 * i + 1));
      }
      finish(first + chunk, words);
    }
  }

  /// Whether there is one.
  INLINE bool begin_tile() {
    shared.queries.wait_until_full(number);
    const Tile& tile = shared.tile(number);
    if (tile.blocks == 0) return false;
    block = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      seen[half] = p.seen(tile.run.batch(), tile.query_of(own_row(half)));
    }
    return true;
  }

  /// Whether there is another.
  template <bool kHasValues>
  INLINE bool step() {
    const Tile& tile = shared.tile(number);
    const int start = tile.start + block * kKeys;
    const bool is_first = block == 0;
    const bool is_last = block + 1 == tile.blocks;
    const bool is_plain =
        scoring.is_raw && tile.reach.all.first <= start && start + kKeys <= tile.reach.all.end;

    Scores scores;
    shared.keys.wait_until_full(turn);
    await_turn(group);
    start_scores(scores);
    if (kHasValues) start_values();
    give_turn(group + 1 < kGroups ? group + 1 : 0);
    await_products<kHasValues>();
    pin(scores);
    if (is_first_lane()) arrive(shared.keys.empty(turn));
    if (is_first_lane() && is_last) arrive(shared.queries.empty(number));

    kept = {0, kKeys};
    if (!is_plain) {
      // The copy engine gives zeros beyond a tensor's last key.
      const auto [first, end] = tile.reach.any;
      if (kPaged || end < p.keys) kept = kept.within({first - start, end - start});
      adjust(scores, tile, start);
    }
    if (kHasValues) finish_values();
    const Softmax ended = softmax;
    if (is_first) softmax = {};
    float decay[2];
    const bool decays = softmax.weigh(scores, scoring, is_first || !is_plain, weights, decay);
    if (kHasValues && is_first) {
      write(shared.tile(number - 1), ended);
    } else if (kHasValues && decays) {
#pragma unroll
      for (int i = 0; i < kDepth / 2; ++i) sums[i] *= decay[i / 2 % 2];
    }

    adds = !is_first;
    ++turn;
    ++block;
    if (!is_last) return true;
    ++number;
    return begin_tile();
  }

  INLINE void run() {
    if (group == kGroups - 1) give_turn(0);
    if (!begin_tile()) return;
    bool goes_on = step<false>();
#pragma unroll 1
    while (goes_on) goes_on = step<true>();
    start_values();
    finish_values();
    write(shared.tile(number - 1), softmax);
  }
};

template <class MasksAt, class Finish>
INLINE void attend(const Problem& p, MasksAt masks, Finish finish, Source queries, Source keys,
                   Source values) {
  const Shared shared(aligned_shared_memory());
  if (threadIdx.x == 0) {
    prefetch_map(queries.map);
    prefetch_map(keys.map);
    prefetch_map(values.map);
    shared.queries.create(4 * kGroups);
    shared.keys.create(4 * kGroups);
    shared.values.create(4 * kGroups);
    publish_barriers();
  }
  __syncthreads();
  await_inputs();
  release_successor();
  if (const int group = own_group(); group == kGroups) {
    give_registers<kGroups>();
    const int warp = __shfl_sync(~0U, threadIdx.x / 32 % 4, 0);
    if (warp == 0) load_queries(p, queries, shared);
    if (warp == 1) load_keys(p, keys, shared.keys);
    if (warp == 2) load_keys(p, values, shared.values);
  } else {
    take_registers<kGroups>();
    Consumer<MasksAt, Finish>{p, Scoring(p), shared, group, masks, finish}.run();
  }
}

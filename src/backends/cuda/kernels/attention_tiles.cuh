// Which tiles of queries the blocks of "attention_sm90.cuh" take, and in which order. Whole warps
// call these functions.

#include "attention_scores.cuh"

constexpr int kPacked = kStaging.packed;
constexpr int kQueries = kStaging.queries();
constexpr int kKeys = kStaging.keys;

/// Some queries of `kPacked` heads, and the blocks of keys that they see.
struct Tile {
  Run run;
  int head, key_head;
  Reach reach;
  int start, blocks;  // No blocks mark the end of the work.

  INLINE bool has_row(int row) const { return row / kPacked < run.queries.count(); }
  INLINE int head_of(int row) const { return head + row % kPacked; }
  INLINE int query_of(int row) const {
    return smaller(run.queries.first + row / kPacked, run.queries.end - 1);
  }
};

INLINE int tiles_of(const Problem& p, int sequence) {
  if (sequence >= p.sequences) return 0;
  const Run whole = p.run_of(sequence);
  return p.is_short(whole) ? 0 : (whole.queries.count() + kQueries - 1) / kQueries;
}

/// How many tiles a head has in one item of the batch. Unlike `Problem::tiles` it counts no empty
/// ones, which would leave some blocks with twice the work of others.
INLINE uint32 count_places(const Problem& p) {
  const uint32 most = p.tiles(kQueries);
  if (!kPaged) return most;
  uint32 own = 0;
  for (int sequence = threadIdx.x % 32; sequence < p.sequences; sequence += 32) {
    own = smaller(own + tiles_of(p, sequence), most);
  }
  return smaller(__reduce_add_sync(~0U, own), most);
}

INLINE Run run_among_pages(const Problem& p, int place) {
  const int lane = threadIdx.x % 32;
  for (int first = 0;; first += 32) {
    const int own = tiles_of(p, first + lane);
    int end = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(~0U, end, distance);
      if (lane >= distance) end += before;
    }
    if (const int holder = __ffs(__ballot_sync(~0U, place < end)) - 1; holder >= 0) {
      const Span whole = p.run_of(first + holder).queries;
      const int start = whole.first + (place - __shfl_sync(~0U, end - own, holder)) * kQueries;
      return {first + holder, whole.within({start, start + kQueries})};
    }
    place -= __shfl_sync(~0U, end, 31);
  }
}

/// Calls `visit` with each of this block's tiles.
///
/// Heads are taken in sections of two waves, so that their keys stay in the L2 cache. In the last
/// section the later queries, which may see more keys, go first, and the sections before it
/// alternate. Tiles are dealt back and forth, which evens out lengths that change steadily.
template <class Visit>
INLINE void for_each_tile(const Problem& p, Visit visit) {
  const uint32 packs = p.heads / kPacked;
  const uint32 lines = (kPaged ? 1 : p.sequences) * packs;
  const uint32 places = count_places(p);
  if (places == 0) return;
  const bool are_equal = !kRanged && p.look_back < 0 && p.look_ahead < 0;
  const uint32 least_width = are_equal ? 1 : (2 * gridDim.x + places - 1) / places;
  const uint32 sections = larger(lines / least_width, 1U);
  const uint32 width = (lines + sections - 1) / sections;
  for (uint32 wave = 0;; ++wave) {
    const uint32 index = wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= lines * places) return;
    const uint32 section = index / (width * places);
    const uint32 own_width = smaller(width, lines - section * width);
    const uint32 rest = index - section * width * places;
    const uint32 line = section * width + rest % own_width;
    const bool falls = ((lines - 1) / width - section) % 2 == 0;
    const int place = falls ? places - 1 - rest / own_width : rest / own_width;
    const Run run = kPaged ? run_among_pages(p, place) : p.tile(line / packs, place, kQueries);
    const int head = line % packs * kPacked;
    const Reach reach = p.reach(run);
    const int start = p.start_of(reach.any, kPageKeys);
    const int blocks = larger((reach.any.end - start + kKeys - 1) / kKeys, 1);
    visit(Tile{run, head, head / (p.heads / p.key_heads), reach, start, blocks});
  }
}

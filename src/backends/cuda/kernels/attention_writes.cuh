// The writes to a cache that "attention_decode.cuh" makes itself, each an `ops::Overwrite`.
//
// No block waits for another. Some blocks only write. Those that read a row that is being written
// compute it too, and put it over whatever their fetch brought. Where several updates name one row,
// both take the last.

/// `row_of(update)` gives the number of a row, and `compute(to, update, chunk)` stores eight of its
/// new elements.
template <class RowOf, class Compute>
struct Write {
  using Bits = Stored::Bits;
  using Eight = Chunk<Bits, 8>;

  Bits* state;
  Bits* replaced;  // Null, like `places`, if nothing is saved.
  uint64* places;
  int rows, length, updates;
  bool has_keys, has_values;
  int listed_at;    // Where its rows' numbers start in the block's list: a multiple of four.
  int first_block;  // Of those that write.
  RowOf row_of;
  Compute compute;

  /// The block copies the rows' numbers, with -1 for those that the state lacks.
  INLINE void list(int* numbers) const {
#pragma unroll 4
    for (int update = threadIdx.x; update < (updates + 3) / 4 * 4; update += kThreads) {
      const int64 row = update < updates ? row_of(update) : -1;
      numbers[listed_at + update] = row >= 0 && row < rows ? int(row) : -1;
    }
  }

  /// The first update after `last` whose row `suits`, or `updates`. The thread looks at every
  /// `kStep`th four, from the `first` on.
  template <int kStep, class Suits>
  INLINE int find(const int* numbers, int first, int last, Suits suits) const {
    int found = updates;
#pragma unroll 2
    for (int start = 4 * first; start < updates; start += 4 * kStep) {
      const auto four = *reinterpret_cast<const Chunk<int, 4>*>(numbers + listed_at + start);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (suits(four.at[i]) && start + i > last) found = smaller(found, start + i);
      }
    }
    return found;
  }

  /// How far after the row `first` the nearest update lies, of every 16th four from `member` on.
  INLINE uint32 least_distance(const int* numbers, int member, uint32 first) const {
    uint32 least = ~0U;
#pragma unroll
    for (int start = 0; start < offramp::cuda::kMostWrittenRows; start += 4 * 16) {
      if (start >= updates) break;
      const int place = smaller(start + 4 * member, (updates - 1) & ~3);
      const auto four = *reinterpret_cast<const Chunk<int, 4>*>(numbers + listed_at + place);
#pragma unroll
      for (const int row : four.at) least = smaller(least, row - first);
    }
    return least;
  }

  /// Each thread of a block that writes stores eight elements, if there are any left for it.
  INLINE void make(int block, const int* numbers) const {
    const int own = (block - first_block) * kThreads + threadIdx.x;
    if (block < first_block || own >= updates * (length / 8)) return;
    const int update = own / (length / 8);
    const int chunk = own % (length / 8);
    int row = numbers[listed_at + update];
    const auto is_same = [&](int other) { return other == row; };
    if (find<1>(numbers, update / 4, update, is_same) < updates) row = -1;
    await_inputs();
    if (places != nullptr && chunk == 0) places[update] = int64(row);
    if (row < 0) return;
    Eight* at = reinterpret_cast<Eight*>(state + Index(row) * length) + chunk;
    if (replaced != nullptr) reinterpret_cast<Eight*>(replaced)[own] = *at;
    compute(at->at, update, chunk);
  }

  /// Half a warp mends its copy of the `kKeys` keys at `from`, of which some are `real`, and the
  /// other half that of their values. It calls `await` before it touches those.
  template <class Await>
  INLINE void mend(uint8* copy, const Bits* from, Index stride, Span real, const int* numbers,
                   Await await) const {
    const int member = threadIdx.x % 16;
    const bool is_for_keys = threadIdx.x % 32 < 16;
    const Wrapping<Index> offset = from - state;
    const uint32 first = offset / length;
    const uint32 step = larger<uint32>(stride / length, 1);
    const uint32 reach = (is_for_keys ? has_keys : has_values) ? kKeys * step : 0;
    if (!__any_sync(~0U, least_distance(numbers, member, first) < reach)) return;
    const auto is_here = [&](int row) { return row - first < reach && (row - first) % step == 0; };
    for (int update = -1;;) {
      const int own = find<16>(numbers, member, update, is_here);
      if (!__any_sync(~0U, own < updates)) return;
      const int of_keys = __reduce_min_sync(~0U, is_for_keys ? own : updates);
      const int of_values = __reduce_min_sync(~0U, is_for_keys ? updates : own);
      update = is_for_keys ? of_keys : of_values;
      const int key = update < updates ? (numbers[listed_at + update] - first) / step : -1;
      await_inputs();
#pragma unroll 1
      for (int chunk = member; chunk < (kDepth + 127) / 128 * 16; chunk += 16) {
        const bool stores = key >= 0 && real.holds(key) && chunk < kDepth / 8;
        Eight fresh;
        if (stores) compute(fresh.at, update, offset % length / 8 + chunk);
        await();
        if (stores) reinterpret_cast<Eight*>(copy + key * kKeyPitch)[chunk] = fresh;
      }
    }
  }
};

template <class RowOf, class Compute>
Write(Stored::Bits*, Stored::Bits*, uint64*, int, int, int, bool, bool, int, int, RowOf, Compute)
    -> Write<RowOf, Compute>;

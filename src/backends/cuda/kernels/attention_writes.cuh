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
  int listed_at;  // Where its rows' numbers start in the block's list.
  RowOf row_of;
  Compute compute;

  /// -1 if the state has no such row.
  INLINE int target(int update) const {
    const int64 row = row_of(update);
    return row >= 0 && row < rows ? int(row) : -1;
  }

  /// A warp makes one update, if there is one of that number.
  INLINE void make(int update) const {
    if (update < 0 || update >= updates) return;
    const int lane = threadIdx.x % 32;
    int row = target(update);
    bool is_outdone = false;
#pragma unroll 4
    for (int later = update + 1 + lane; later < updates; later += 32) {
      is_outdone |= target(later) == row;
    }
    if (__any_sync(~0U, is_outdone)) row = -1;
    if (places != nullptr && lane == 0) places[update] = int64(row);
    if (row < 0) return;
#pragma unroll 1
    for (int chunk = lane; chunk < length / 8; chunk += 32) {
      Eight* at = reinterpret_cast<Eight*>(state + Index(row) * length) + chunk;
      if (replaced != nullptr) reinterpret_cast<Eight*>(replaced + update * length)[chunk] = *at;
      compute(at->at, update, chunk);
    }
  }

  /// The block copies the rows' numbers. Its first threads have the queries to see to.
  INLINE void list(int* numbers) const {
#pragma unroll 4
    for (int update = kThreads - 1 - threadIdx.x; update < updates; update += kThreads) {
      numbers[listed_at + update] = target(update);
    }
  }

  /// A warp mends its copy of the `kKeys` rows at `from`, of which some are `real`. It calls
  /// `await` before it touches that.
  template <class Await>
  INLINE void mend(uint8* copy, const Bits* from, Index stride, Span real, const int* numbers,
                   Await await) const {
    static_assert(offramp::cuda::kMostWrittenRows <= 32 * 32 && kDepth <= 8 * 32);
    const int lane = threadIdx.x % 32;
    const Wrapping<Index> offset = from - state;
    const uint32 first = offset / length;
    const uint32 step = stride / length;
    const auto distance = [&](int update) { return numbers[listed_at + update] - first; };
    uint32 found = 0;  // A bit for each 32nd update.
#pragma unroll 4
    for (int bit = 0; 32 * bit + lane < updates; ++bit) {
      const uint32 away = distance(32 * bit + lane);
      if (away < kKeys * step && away % step == 0) found |= 1U << bit;
    }
    while (true) {
      const uint32 update = __reduce_min_sync(~0U, found != 0 ? 32 * __ffs(found) - 32 + lane : ~0U);
      if (update == ~0U) return;
      if (update % 32 == lane) found &= found - 1;
      const int key = distance(update) / step;
      if (!real.holds(key)) continue;
      Eight fresh;
      if (lane < kDepth / 8) compute(fresh.at, update, offset % length / 8 + lane);
      await();
      if (lane < kDepth / 8) reinterpret_cast<Eight*>(copy + key * kKeyPitch)[lane] = fresh;
    }
  }
};

template <class RowOf, class Compute>
Write(Stored::Bits*, Stored::Bits*, uint64*, int, int, int, bool, bool, int, RowOf, Compute)
    -> Write<RowOf, Compute>;

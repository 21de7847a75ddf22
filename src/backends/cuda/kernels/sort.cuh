// A stable merge sort along the second axis of [outer, length, inner, width], which keeps only the
// first so many of each line. Given: Element, the type Compared that it is ordered as, an unsigned
// Key as wide as that, kDescending, and kHasRows, without which `width` is 1.

#include "sort_key.cuh"

using Bits = Element::Bits;

constexpr uint32 kNoIndex = ~0U;

struct alignas(2 * sizeof(Key)) Item {
  Key key;
  uint32 index;
};

/// Fills up runs, and follows every real item.
INLINE Item padding() { return {~Key(0), kNoIndex}; }

INLINE Key key_of(Bits bits) {
  const Key key = rising_key<Key>(Compared(Element::decode(bits)));
  return kDescending ? ~key : key;
}

struct Source {
  const Bits* data;
  int64 lines;
  int64 length;
  int64 inner;
  int64 width;

  INLINE int64 offset(int64 line, int64 index) const {
    return ((line / inner * length + index) * inner + line % inner) * width;
  }

  INLINE Item item(int64 line, int64 index) const {
    if (line >= lines || index >= length) return padding();
    return {width > 0 ? key_of(data[offset(line, index)]) : 0, uint32(index)};
  }

  /// Negative, zero or positive. Only one line may have rows.
  INLINE int compare(Item one, Item other) const {
    if (kHasRows && one.index != kNoIndex && other.index != kNoIndex) {
      for (int64 column = 1; column < width && one.key == other.key; ++column) {
        one.key = key_of(data[one.index * width + column]);
        other.key = key_of(data[other.index * width + column]);
      }
    }
    return one.key < other.key ? -1 : one.key > other.key;
  }

  INLINE bool precedes(Item one, Item other) const {
    const int order = compare(one, other);
    return order != 0 ? order < 0 : one.index < other.index;
  }
};

/// Cuts each line into `runs` of `size`, a power of two, and writes the first `kept` of each.
KERNEL(sort_tiles)(Source source, Item* out, int64 runs, int64 size, int64 kept) {
  await_inputs();
  __shared__ Item tile[kSortedAtOnce];
  const int last = size - 1;
  const int shift = __popc(last);
  const int64 first_run = int64(blockIdx.x) * (kSortedAtOnce >> shift);
  for (int at = threadIdx.x; at < kSortedAtOnce; at += kThreads) {
    const int64 run = first_run + (at >> shift);
    tile[at] = source.item(run / runs, run % runs * size + (at & last));
  }
  // A bitonic network, whose first stage of each merge compares mirror images.
  for (int merged = 2; merged <= size; merged *= 2) {
    for (int distance = merged / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < kSortedAtOnce / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (distance == merged / 2 ? merged - 1 : distance);
        const Item one = tile[low];
        const Item other = tile[high];
        if (source.precedes(other, one)) {
          tile[low] = other;
          tile[high] = one;
        }
      }
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < kSortedAtOnce; at += kThreads) {
    const int64 run = first_run + (at >> shift);
    if (run < source.lines * runs && (at & last) < kept) out[run * kept + (at & last)] = tile[at];
  }
}

/// Merges each line's `runs` of `size` in pairs, and writes the first `kept` of each pair.
KERNEL(merge_runs)(Source source, const Item* in, Item* out, int64 runs, int64 size, int64 kept) {
  await_inputs();
  const int64 pairs = (runs + 1) / 2;
  const int64 shares = (kept + kMergedAtOnce - 1) / kMergedAtOnce;
  FOR_EACH(share, source.lines * pairs * shares) {
    const int64 pair = share / shares;
    const int64 start = share % shares * kMergedAtOnce;
    const Item* left = in + (pair / pairs * runs + pair % pairs * 2) * size;
    const int64 right_size = pair % pairs * 2 + 1 < runs ? size : 0;
    const auto from_left = [&](int64 at) { return at < size ? left[at] : padding(); };
    const auto from_right = [&](int64 at) { return at < right_size ? left[size + at] : padding(); };

    // How many of the first `start` come from the left.
    int64 taken = max(start - size, 0LL);
    for (int64 most = min(start, size); taken < most;) {
      const int64 middle = (taken + most) / 2;
      if (source.precedes(from_right(start - 1 - middle), left[middle])) {
        most = middle;
      } else {
        taken = middle + 1;
      }
    }
    Item one = from_left(taken);
    Item other = from_right(start - taken);
    for (int64 place = start; place < min(start + kMergedAtOnce, kept); ++place) {
      const bool takes_right = source.precedes(other, one);
      out[pair * kept + place] = takes_right ? other : one;
      if (takes_right) {
        other = from_right(place + 1 - taken);
      } else {
        one = from_left(++taken);
      }
    }
  }
}

KERNEL(write_top)(Source source, const Item* sorted, Bits* values, int64* indices, int64 kept) {
  await_inputs();
  FOR_EACH(at, source.lines * kept) {
    const int64 row = at / source.inner;
    const int64 line = row / kept * source.inner + at % source.inner;
    const int64 index = sorted[line * kept + row % kept].index;
    indices[at] = index;
    values[at] = source.data[source.offset(line, index)];
  }
}

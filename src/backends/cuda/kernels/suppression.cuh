// Non-maximum suppression, once the scores are sorted. It follows "sort.cuh".

struct Interval {
  float low;
  float high;

  static INLINE Interval between(float one, float other) {
    return {other < one ? other : one, one < other ? other : one};
  }

  INLINE float shared_with(Interval other) const {
    const float shared =
        (other.high < high ? other.high : high) - (low < other.low ? other.low : low);
    return shared < 0 ? 0 : shared;
  }
};

struct alignas(16) Box {
  Interval rows;
  Interval columns;

  INLINE float area() const { return times(rows.high - rows.low, columns.high - columns.low); }

  INLINE float overlap(Box other) const {
    const float shared = times(rows.shared_with(other.rows), columns.shared_with(other.columns));
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

/// A block takes one class of one item, and a box for each thread at a time. Those that no box
/// taken earlier hides are compared with each other, which leaves little to do in order.
KERNEL(suppress_boxes)(Source scores, const Item* sorted, const float* corners, const int64* limit,
                       const float* overlap, const float* threshold, Box* all_boxes,
                       uint32* all_indices, int64* counts, int64 classes) {
  await_inputs();
  constexpr int kWords = kThreads / kWarp;
  __shared__ Box boxes[kThreads];
  __shared__ uint32 hiders[kWords][kThreads];
  __shared__ uint32 survivors[kWords];
  __shared__ uint32 winners[kWords];
  const int64 line = blockIdx.x;
  const int own = threadIdx.x;
  const int64 most = max(*limit, 0LL);
  const float most_overlap = *overlap;
  Box* taken_boxes = all_boxes + line * scores.length;
  int64 count = 0;

  for (int64 first = 0; first < scores.length && count < most; first += kThreads) {
    bool survives = false;
    uint32 index = 0;
    Box box = {};
    if (first + own < scores.length) {
      index = sorted[line * scores.length + first + own].index;
      const float score = Element::decode(scores.data[line * scores.length + index]);
      survives = threshold != nullptr ? score > *threshold : score == score;
      const float* at = corners + (line / classes * scores.length + index) * 4;
      box = {Interval::between(at[0], at[2]), Interval::between(at[1], at[3])};
    }
    for (int64 better = 0; better < count && survives; ++better) {
      survives = !(taken_boxes[better].overlap(box) > most_overlap);
    }
    boxes[own] = box;
    const uint32 surviving_lanes = __ballot_sync(kAllLanes, survives);
    if (own % kWarp == 0) survivors[own / kWarp] = surviving_lanes;
    __syncthreads();

    for (int word = 0; word <= own / kWarp && survives; ++word) {
      uint32 hiding = 0;
      for (uint32 rest = survivors[word]; rest != 0; rest &= rest - 1) {
        const int better = word * kWarp + __ffs(rest) - 1;
        if (better < own && boxes[better].overlap(box) > most_overlap) hiding |= rest & -rest;
      }
      hiders[word][own] = hiding;
    }
    __syncthreads();

    for (int word = 0; word < kWords && own == 0; ++word) {
      winners[word] = 0;
      for (uint32 rest = survivors[word]; rest != 0; rest &= rest - 1) {
        const int candidate = word * kWarp + __ffs(rest) - 1;
        uint32 hiding = 0;
        for (int other = 0; other <= word; ++other)
          hiding |= hiders[other][candidate] & winners[other];
        if (hiding == 0) winners[word] |= rest & -rest;
      }
    }
    __syncthreads();

    const uint32 own_bit = 1U << own % kWarp;
    for (int word = 0; word < kWords; ++word) {
      if (word == own / kWarp && (winners[word] & own_bit) != 0) {
        const int64 place = count + __popc(winners[word] & (own_bit - 1));
        taken_boxes[place] = box;
        all_indices[line * scores.length + place] = index;
      }
      count += __popc(winners[word]);
    }
    __syncthreads();
  }
  if (own == 0) counts[line] = min(count, most);
}

/// `ends` are the running sums of the counts.
KERNEL(write_boxes)(const uint32* indices, const int64* ends, int64* out, int64 length,
                    int64 classes) {
  await_inputs();
  const int64 line = blockIdx.x;
  const int64 start = line > 0 ? ends[line - 1] : 0;
  for (int64 place = threadIdx.x; place < ends[line] - start; place += kThreads) {
    int64* row = out + (start + place) * 3;
    row[0] = line / classes;
    row[1] = line % classes;
    row[2] = indices[line * length + place];
  }
}

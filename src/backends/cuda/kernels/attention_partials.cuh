// A query's result over some of its keys, for main loops that divide the keys and merge after.
// In memory it is a row of `kPartialFloats`: `kDepth` sums, the largest score, and the weights' total.

constexpr int kPartialFloats = offramp::cuda::partial_floats(kDepth);

INLINE void store_statistics(float* row, float largest, float total) {
  row[kDepth] = largest;
  row[kDepth + 1] = total;
}

/// The factors that bring two results to the scale of the `most` of their largest scores.
struct Blend {
  float most, own, other;

  INLINE Blend(float own_largest, float other_largest, float factor)
      : most(fmaxf(own_largest, other_largest)),
        own(rough_exp2((own_largest - Scoring::shift_for(most)) * factor)),
        other(rough_exp2((other_largest - Scoring::shift_for(most)) * factor)) {}
};

/// `kCount` neighbouring features of such a row.
template <int kCount>
struct Partial {
  static constexpr int kPerLoad = kCount < 4 ? kCount : 4;

  Chunk<float, kPerLoad> sums[kCount / kPerLoad] = {};
  float largest = -infinity();
  float total = 0;

  INLINE float& sum(int place) { return sums[place / kPerLoad].at[place % kPerLoad]; }

  INLINE void load(const float* row, int feature) {
#pragma unroll
    for (int i = 0; i < kCount / kPerLoad; ++i) {
      sums[i] = reinterpret_cast<const Chunk<float, kPerLoad>*>(row + feature)[i];
    }
    largest = row[kDepth];
    total = row[kDepth + 1];
  }

  INLINE void store(float* row, int feature) const {
#pragma unroll
    for (int i = 0; i < kCount / kPerLoad; ++i) {
      reinterpret_cast<Chunk<float, kPerLoad>*>(row + feature)[i] = sums[i];
    }
    if (feature == 0) store_statistics(row, largest, total);
  }

  /// Takes in `count` rows that lie `stride` floats apart.
  INLINE void merge(const float* rows, int feature, int count, Index stride, float factor) {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int first = 0; first < count; first += kAtOnce) {
      Partial others[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < count) others[i].load(rows + (first + i) * stride, feature);
      }
#pragma unroll
      for (Partial& other : others) {
        const Blend blend(largest, other.largest, factor);
        largest = blend.most;
        total = total * blend.own + other.total * blend.other;
#pragma unroll
        for (int i = 0; i < kCount; ++i) sum(i) = sum(i) * blend.own + other.sum(i) * blend.other;
      }
    }
  }

  /// Once it has taken in all the keys, turns its sums into the result.
  INLINE void conclude(const Scoring& scoring, int head, const Rows<Stored::Bits>& values,
                       int feature) {
    const float share = scoring.share(largest, total, head);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sum(i) = kClearsNanRows && total != total ? weigh_by_zeros(values, feature + i)
                                                : sum(i) * share;
    }
  }
};

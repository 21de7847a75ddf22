// A query's result over some of its keys, for main loops that divide the keys and merge after.
// In memory it is a row of `kPartialFloats`: `kDepth` sums, the largest score, and the weights'
// total.

constexpr int kPartialFloats = offramp::cuda::partial_floats(kDepth);
constexpr int kStatistics = kPartialFloats - 4;

INLINE void store_statistics(float* row, float largest, float total) {
  *reinterpret_cast<Chunk<float, 2>*>(row + kStatistics) = {{largest, total}};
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
  using Sums = Chunk<float, kCount>;

  Sums sums = {};
  float largest = -infinity();
  float total = 0;

  INLINE void store(float* row, int feature) const {
    *reinterpret_cast<Sums*>(row + feature) = sums;
    if (feature == 0) store_statistics(row, largest, total);
  }

  /// Takes in `count` rows that lie `stride` floats apart, and loads `kAtOnce` of them together.
  template <int kAtOnce>
  INLINE void merge(const float* rows, int feature, int count, Index stride, float factor) {
#pragma unroll 1
    for (int first = 0; first < count; first += kAtOnce) {
      Partial others[kAtOnce];
      float most = largest;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float* row = rows + (first + i) * stride;
        if (first + i < count) {
          const auto statistics = *reinterpret_cast<const Chunk<float, 2>*>(row + kStatistics);
          others[i] = {*reinterpret_cast<const Sums*>(row + feature), statistics.at[0],
                       statistics.at[1]};
        }
      }
#pragma unroll
      for (const Partial& other : others) most = fmaxf(most, other.largest);
      Partial all = {{}, most};
      all.add(*this, factor);
#pragma unroll
      for (const Partial& other : others) all.add(other, factor);
      *this = all;
    }
  }

  /// The other's largest score is no larger.
  INLINE void add(const Partial& other, float factor) {
    const float weight = rough_exp2((other.largest - Scoring::shift_for(largest)) * factor);
    total += other.total * weight;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums.at[i] += other.sums.at[i] * weight;
  }

  /// Once it has taken in all the keys, turns its sums into the result.
  INLINE void conclude(const Scoring& scoring, int head, const Rows<Stored::Bits>& values,
                       int feature) {
    const float share = scoring.share(largest, total, head);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums.at[i] = kClearsNanRows && total != total ? weigh_by_zeros(values, feature + i)
                                                    : sums.at[i] * share;
    }
  }
};

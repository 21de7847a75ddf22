// Finishes a product's sums in their registers, whatever main loop has made them.
//
// A thread has `sums[band][index]`. A unit is 16 of them: 8 neighbouring columns in two rows
// that lie 8 apart, in the order in which matrix units leave them. `begin(unit)` starts a unit's
// loads, and gives the function that finishes it. Such functions queue in the arguments below.

/// What that function gives if it leaves a result of 16 bits for the main loop to store.
template <int kWords>
struct Finished {
  Chunk<uint32, kWords> rows[2];
};

/// Of the first row's numbers and then the second's.
template <class Type, class... Numbers>
INLINE auto finished(Numbers... given) {
  constexpr int kWords = sizeof...(given) / 4;
  const float numbers[] = {float(given)...};
  Finished<kWords> unit;
#pragma unroll
  for (int i = 0; i < 2 * kWords; ++i) {
    unit.rows[i / kWords].at[i % kWords] = encode_pair<Type>(numbers[2 * i], numbers[2 * i + 1]);
  }
  return unit;
}

template <int kNext, class Sum, int kBands, int kSums, class Begin, class First, class... Rest>
INLINE void finish_units(const Sum (&sums)[kBands][kSums], Begin begin, First first, Rest... rest) {
  constexpr int kUnit = kNext - 1 - sizeof...(rest);
  const Sum* own = sums[kUnit * 16 / kSums] + kUnit * 16 % kSums;
  if constexpr (kNext < kBands * kSums / 16) {
    const auto next = begin(kNext);
    first(own);
    finish_units<kNext + 1>(sums, begin, rest..., next);
  } else {
    first(own);
    if constexpr (sizeof...(rest) > 0) finish_units<kNext>(sums, begin, rest...);
  }
}

/// Begins `kAhead` units before `compute()`, which fills `sums` and says whether to finish them.
template <int kAhead, class Sum, int kBands, int kSums, class Begin, class Compute, class... Begun>
INLINE void run_tile(Sum (&sums)[kBands][kSums], Begin begin, Compute compute, Begun... begun) {
  constexpr int kBegun = sizeof...(begun);
  if constexpr (kBegun < kAhead && kBegun < kBands * kSums / 16) {
    run_tile<kAhead>(sums, begin, compute, begun..., begin(kBegun));
  } else if (compute()) {
    finish_units<kBegun>(sums, begin, begun...);
  }
}

// A warp keeps a short row of floats in its registers, and takes the largest out one by one.

#include "sort_key.cuh"

template <class T, class Operation>
INLINE T across_warp(T x, T neutral, Operation operation) {
  T values[] = {x};
  combine<32, 32, 1, true>(values, neutral, operation);
  return values[0];
}

INLINE uint32 warp_maximum(uint32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, x);
#else
  return across_warp(x, 0U, larger<uint32>);
#endif
}

template <int kLength, int kOwn>
INLINE void softmax_in_warp(float (&x)[kOwn]) {
  const auto is_real = [](int i) { return i * 32 + threadIdx.x % 32 < kLength; };
  float largest = -infinity();
#pragma unroll
  for (int i = 0; i < kOwn; ++i) largest = larger(largest, is_real(i) ? x[i] : largest);
  largest = across_warp(largest, largest, [](float a, float b) { return larger(a, b); });
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) sum += x[i] = is_real(i) ? expf(x[i] - largest) : 0;
  sum = across_warp(sum, 0.0F, [](float a, float b) { return a + b; });
#pragma unroll
  for (float& share : x) share /= sum;
}

/// The three results of `TopOfRow`. Of equal elements, the earlier comes first.
template <class Input, class Result, int kLength, int kKept, bool kTakesSoftmax>
INLINE void top_of_row(const typename Input::Bits* input, int64 rows, typename Result::Bits* values,
                       uint64* places, typename Result::Bits* shares) {
  constexpr int kOwn = (kLength + 31) / 32;
  const int lane = threadIdx.x % 32;
  const int64 row = int64(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  release_successor();
  await_inputs();
  if (row >= rows) return;
  float x[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    x[i] = Input::decode(input[row * kLength + smaller(i * 32 + lane, kLength - 1)]);
  }
  if constexpr (kTakesSoftmax) softmax_in_warp<kLength>(x);

  // No float's key is 0, which so marks what has been taken out.
  uint32 keys[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    x[i] = rounded<Result>(x[i]);
    keys[i] = i * 32 + lane < kLength ? rising_key<uint32>(x[i]) : 0;
  }
  float kept = 0;
  uint32 kept_place = 0;
#pragma unroll 1
  for (int rank = 0; rank < kKept; ++rank) {
    uint32 key = 0, place = 0;
    float value = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (keys[i] > key) key = keys[i], place = i * 32 + lane, value = x[i];
    }
    const bool is_largest = warp_maximum(key) == key;
    place = ~warp_maximum(is_largest ? ~place : 0);
    value = __shfl_sync(~0U, value, place % 32);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) keys[i] = i * 32 + lane == place ? 0 : keys[i];
    if (lane == rank) kept = value, kept_place = place;
  }
  const float sum = across_warp(kept, 0.0F, [](float a, float b) { return a + b; });
  if (lane >= kKept) return;
  values[row * kKept + lane] = Result::encode(kept);
  places[row * kKept + lane] = kept_place;
  shares[row * kKept + lane] = Result::encode(kept / rounded<Result>(sum));
}

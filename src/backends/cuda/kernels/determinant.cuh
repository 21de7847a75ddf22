// Elimination with partial pivoting, in float64. Given: Element.

/// A block takes one matrix at a time, and has room for it in `drafts`.
KERNEL(eliminate)(const Element::Bits* x, double* drafts, Element::Bits* out, int64 count,
                  int64 order) {
  await_inputs();
  const int64 area = order * order;
  const auto row = [&](int64 index) { return drafts + blockIdx.x * area + index * order; };
  for (int64 matrix = blockIdx.x; matrix < count; matrix += gridDim.x) {
    for (int64 at = threadIdx.x; at < area; at += blockDim.x) {
      row(0)[at] = Element::decode(x[matrix * area + at]);
    }
    double result = 1;
    for (int64 k = 0; k < order; ++k) {
      __syncthreads();
      int64 best = k;
      double pivot = row(k)[k];
      for (int64 i = k + 1; i < order; ++i) {
        const double candidate = row(i)[k];
        if (fabs(candidate) > fabs(pivot)) {
          best = i;
          pivot = candidate;
        }
      }
      result *= best != k ? -pivot : pivot;
      __syncthreads();
      for (int64 j = k + threadIdx.x; j < order && best != k; j += blockDim.x) {
        const double upper = row(k)[j];
        row(k)[j] = row(best)[j];
        row(best)[j] = upper;
      }
      __syncthreads();
      if (pivot == 0) continue;
      for (int64 i = k + 1 + threadIdx.x / kWarp; i < order; i += blockDim.x / kWarp) {
        const double factor = row(i)[k] / pivot;
        for (int64 j = k + 1 + threadIdx.x % kWarp; j < order; j += kWarp) {
          row(i)[j] -= times(factor, row(k)[j]);
        }
      }
    }
    if (threadIdx.x == 0) out[matrix] = Element::encode(Element::Number(result));
  }
}

#include "backends/onednn/lent_weights.h"

#include "backends/onednn/stored_weights.h"
#include "ir/lent.h"

namespace offramp::onednn {

std::optional<LentWeights> LentWeights::of(const Value* weights, Planner& planner) {
  if (!is_lent(weights) || weights->layout != Layout::RowMajor) return std::nullopt;
  const Dims shape = planner.shape(weights);
  if (element_count(shape) == 0 || shape.back() % StoredWeights::kGrain != 0) return std::nullopt;
  return LentWeights{planner.stored(weights)};
}

void LentWeights::multiply(const Memory& memory, const float* x, std::int64_t rows,
                           std::int64_t first, std::int64_t columns, float* y) const {
  const Tensor codes(view.dtype, view.shape, memory.bytes(view));
  const StoredWeights stored = {
      .codes = &codes, .depth = view.shape.back(), .block_size = view.shape.back()};
  stored.multiply(x, rows, first, columns, y);
}

}  // namespace offramp::onednn

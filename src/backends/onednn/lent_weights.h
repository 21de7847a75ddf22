#pragma once

#include <optional>

#include "backends/onednn/planner.h"

namespace offramp::onednn {

/// Weights that are an input, which products read in its own type, as they do `StoredWeights`.
struct LentWeights {
  View view;

  /// Nothing for any other value, or at a depth that the kernels do not take.
  static std::optional<LentWeights> of(const Value* weights, Planner& planner);

  /// As `StoredWeights::multiply`.
  void multiply(const Memory& memory, const float* x, std::int64_t rows, std::int64_t first,
                std::int64_t columns, float* y) const;
};

}  // namespace offramp::onednn

#pragma once

#include <optional>

#include "ops/builder.h"

namespace offramp::ops {

/// `Mean` divides by the sum of the weights.
OFFRAMP_ENUM(LossReduction, None, Sum, Mean);

struct LossSettings {
  const Value* class_weights = nullptr;
  std::optional<std::int64_t> ignored_class = std::nullopt;
  LossReduction reduction = LossReduction::Mean;
};

/// (log probabilities [batch, classes, ...], the right classes [batch, ...])
const Value* negative_log_likelihood(Builder& b, const Value* scores, const Value* targets,
                                     const LossSettings& settings);

}  // namespace offramp::ops

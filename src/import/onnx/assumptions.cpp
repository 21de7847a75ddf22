#include "import/onnx/assumptions.h"

#include "fold/sizes.h"

namespace offramp::onnx {

Condition Condition::of(const Value* value) {
  const std::optional<Shape> known = known_sizes(value);
  const bool is_one = known && known->size() == 1 && value->dtype() == DType::Bool;
  return {value, is_one ? std::optional(known->front()) : std::nullopt};
}

std::optional<bool> Assumptions::truth_of(const Value* condition) const {
  if (condition->constant) return std::nullopt;
  const auto [value, size] = Condition::of(condition);
  for (const auto& [made, truth] : made_) {
    if (value == made.value || (size && size == made.size)) return truth;
    if (size && 1 - *size == made.size) return !truth;
  }
  return std::nullopt;
}

}  // namespace offramp::onnx

#include "passes/in_place/one_hot.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "tensor/elements.h"

namespace offramp::passes {

std::optional<OneHot> find_one_hot(const Value* condition) {
  const Shape& shape = condition->shape();
  const auto is_long = [](const Size& extent) { return extent != 1; };
  if (std::ranges::count_if(shape, is_long) != 1) return std::nullopt;
  const std::int64_t axis = std::ranges::find_if(shape, is_long) - shape.begin();
  condition = before_reshapes(condition);
  if (condition->constant) {
    const auto truths = elements<std::int64_t>(condition->constant->tensor);
    if (std::ranges::count(truths, 1) != 1) return std::nullopt;
    return {{axis, std::ranges::find(truths, 1) - truths.begin()}};
  }
  const auto* compare = produced_by<ops::Compare>(condition);
  if (compare == nullptr || compare->kind != ops::CompareKind::Equal) return std::nullopt;
  for (const std::size_t side : {0, 1}) {
    const Value* index = condition->producer->input(side);
    if (is_integer(index->dtype()) && product(index->shape()) == 1 &&
        is_range(condition->producer->input(1 - side))) {
      return {{axis, 0, index}};
    }
  }
  return std::nullopt;
}

}  // namespace offramp::passes

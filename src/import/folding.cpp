#include "import/folding.h"

#include <algorithm>

#include "fold/constants.h"
#include "fold/sizes.h"

namespace offramp {
namespace {

std::optional<Values> fold_small(Builder& builder, const Node& node) {
  constexpr std::int64_t kMaxElements = 4096;
  if (std::optional<Values> sizes = fold_sizes(builder, node)) return sizes;
  const auto is_small = [](const Value* input) {
    return input->constant && input->constant->tensor.element_count() <= kMaxElements;
  };
  return std::ranges::all_of(node.inputs, is_small) ? fold_constants(builder, node) : std::nullopt;
}

}  // namespace

Builder folding(Builder& builder) {
  Builder result(builder.graph(), fold_small);
  result.set_source(builder.source());
  return result;
}

}  // namespace offramp

#include "backends/cuda/attention/early_starts.h"

#include <algorithm>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

using Unfinished = std::unordered_set<const Value*>;

/// Whether the group can have the value without any that is unfinished.
bool is_at_hand(const Value* value, const Group& group, const Unfinished& unfinished) {
  value = home_of(value);
  const Node* node = value->producer;
  if (std::ranges::count(group.nodes, node) == 0) return !unfinished.contains(value);
  // The rows that it writes itself are mended later.
  const std::size_t needed = node->op.as<ops::Overwrite>() ? 2 : node->inputs.size();
  return std::ranges::all_of(std::span(node->inputs).first(needed), [&](const Value* input) {
    return is_at_hand(input, group, unfinished);
  });
}

}  // namespace

void find_early_starts(std::span<Group> groups) {
  Unfinished unfinished;
  const FusedAttention* last = nullptr;
  for (Group& group : groups) {
    const auto* op = group.anchor != nullptr ? group.anchor->op.as<FusedAttention>() : nullptr;
    if (op != nullptr && op->has_ranges) {
      const std::span early = std::span(group.anchor->inputs).first(op->first_mask()).subspan(1);
      const auto is_ready = [&](const Value* value) {
        return is_at_hand(value, group, unfinished);
      };
      // With no result, the last one would not have been launched.
      group.starts_early =
          last != nullptr && last->shape == op->shape && std::ranges::all_of(early, is_ready);
      last = op;
      unfinished.clear();
    }
    const std::span written = std::span(group.operands).subspan(group.reads);
    unfinished.insert(written.begin(), written.end());
  }
}

}  // namespace offramp::cuda

#include "backends/cuda/attention/masks.h"

#include "backends/cuda/codegen/index.h"
#include "backends/cuda/lower/operators.h"
#include "backends/cuda/routines/routines.h"

namespace offramp::cuda {

std::unordered_set<const Node*> find_unstored_masks(const Graph& lowered) {
  std::unordered_set<const Node*> found;
  for (const Node& attention : lowered.nodes()) {
    const auto* op = attention.op.as<FusedAttention>();
    if (op == nullptr || !op->is_paged) continue;
    const std::span masks = std::span(attention.inputs).subspan(op->first_mask());
    for (Values pending(masks.begin(), masks.end()); !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      const Node* node = value->producer;
      if (node != nullptr && (node->op.facts().is_elementwise || node->op.facts().moves_data) &&
          !has_routine(node->op) &&
          exact_quotient(product(value->shape()), op->shape[1] * op->keys) &&
          found.insert(node).second) {
        pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
      }
    }
  }
  return found;
}

}  // namespace offramp::cuda

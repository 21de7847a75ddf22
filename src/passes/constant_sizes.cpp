#include "passes/constant_sizes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/constants.h"
#include "support/error.h"

namespace offramp::passes {
namespace {

constexpr std::size_t kMaxBytes = 1'000'000'000'000;

}  // namespace

std::size_t constant_bytes(const Graph& graph) {
  std::unordered_set<const void*> seen;
  std::size_t bytes = 0;
  for_each_constant(graph, [&](const Constant& constant) {
    if (seen.insert(constant.tensor.data()).second) bytes += constant.tensor.byte_count();
  });
  return bytes;
}

void refuse_huge_constants(const Graph& graph) {
  std::unordered_set<const Node*> fixed;
  const auto is_fixed = [&](const Value* x) { return x->constant || fixed.contains(x->producer); };
  for (const Node& node : graph.nodes()) {
    for (const auto& body : node.bodies) refuse_huge_constants(*body);
    if (!std::ranges::all_of(node.inputs, is_fixed)) continue;
    fixed.insert(&node);
    for (const Value* result : node.outputs) {
      if (!is_static(result->shape())) continue;
      const std::size_t bytes = byte_count(result->dtype(), evaluate(result->shape()));
      if (bytes <= kMaxBytes) continue;
      fail("{}: its result is a constant {} of {}, and the limit is {}", node.source, result->type,
           byte_size(bytes), byte_size(kMaxBytes));
    }
  }
}

}  // namespace offramp::passes

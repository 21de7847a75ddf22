#include "backends/cuda/fuse/next_weights.h"

#include <algorithm>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/fuse/preludes.h"
#include "backends/cuda/lower/operators.h"

namespace offramp::cuda {
namespace {

template <class T>
bool is_anchored_by(const Group& group) {
  return group.anchor != nullptr && group.anchor->op.as<T>();
}

void add_read(Group& group, const Value* value) {
  group.operands.insert(group.operands.begin() + static_cast<std::ptrdiff_t>(group.reads++), value);
  for (Group& part : group.parts) add_read(part, value);
}

}  // namespace

void list_next_weights(Fusion& fusion, const Symbols& symbols) {
  constexpr std::size_t kLargeBytes = 8 << 20;
  std::vector<Group*> steps;
  for (Group& group : fusion.groups) {
    if (!group.is_setup) steps.push_back(&group);
  }
  for (std::size_t index = 1; index + 1 < steps.size(); ++index) {
    Group& group = *steps[index];
    const Group& next = *steps[index + 1];
    if (!is_anchored_by<FusedAttention>(*steps[index - 1]) || !is_anchored_by<Product>(group) ||
        !is_anchored_by<Product>(next) ||
        symbols.bounds(rows_of(next.anchor->output())).min > kMostKeptRows) {
      continue;
    }
    const Value* weights = home_of(next.anchor->input(1));
    if (produced_by<Unpack>(weights)) weights = home_of(weights->producer->input(0));
    if (fusion.constants.contains(weights) && std::ranges::count(group.operands, weights) == 0 &&
        byte_count(weights->dtype(), evaluate(weights->shape())) >= kLargeBytes) {
      add_read(group, weights);
    }
  }
}

const Value* next_weights_of(const Group& group) {
  const Value* last = group.operands.at(group.reads - 1);
  const auto reads_it = [&](const Node* node) {
    return std::ranges::count(node->inputs, last, home_of) > 0;
  };
  return std::ranges::none_of(group.nodes, reads_it) ? last : nullptr;
}

}  // namespace offramp::cuda

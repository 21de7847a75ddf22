#include "backends/cuda/fuse/siblings.h"

#include <algorithm>
#include <unordered_map>

#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

// The first bounds the size of a kernel, and the second the memory that is taken early.
constexpr std::size_t kMaxNodes = 96;
constexpr std::size_t kMaxBytes = 16 << 20;

/// Whether it is a plain loop of a fixed size, which needs no other kernel's result.
bool only_prepares(const Group& group) {
  if (group.is_setup || group.anchor != nullptr || !group.reductions.empty() ||
      group.stored.size() != 1 || !is_static(group.stored[0]->shape())) {
    return false;
  }
  const auto is_at_hand = [&](const Value* input) {
    const Node* producer = home_of(input)->producer;
    return producer == nullptr || std::ranges::count(group.nodes, producer) > 0;
  };
  return std::ranges::all_of(group.nodes, [&](const Node* node) {
    return !is_window(node->op) && !node->op.as<Unpack>() &&
           std::ranges::all_of(node->inputs, is_at_hand);
  });
}

bool has_room(const Group& host, const Group& sibling) {
  const Type& type = sibling.stored[0]->type;
  return host.nodes.size() + sibling.nodes.size() <= kMaxNodes &&
         (host.stored.size() + 1) * byte_count(type.dtype, evaluate(type.shape)) <= kMaxBytes;
}

void take_in(Group& host, const Group& sibling) {
  std::vector<const Node*> nodes;
  std::ranges::set_union(host.nodes, sibling.nodes, std::back_inserter(nodes), {}, &Node::number,
                         &Node::number);
  host.nodes = std::move(nodes);
  const bool is_last = host.nodes.back() == sibling.nodes.back();
  host.stored.insert(is_last ? host.stored.begin() : host.stored.end(), sibling.stored[0]);
}

}  // namespace

std::vector<Group> merge_siblings(std::vector<Group> groups) {
  std::vector<Group> merged;
  std::unordered_map<std::string, std::size_t> hosts;  // By type, the latest of `merged`.
  for (Group& group : groups) {
    if (only_prepares(group)) {
      const auto [host, is_new] = hosts.try_emplace(fmt::format("{}", group.stored[0]->type));
      if (!is_new && has_room(merged[host->second], group)) {
        take_in(merged[host->second], group);
        continue;
      }
      host->second = merged.size();
    }
    merged.push_back(std::move(group));
  }
  return merged;
}

}  // namespace offramp::cuda

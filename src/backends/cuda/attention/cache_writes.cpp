#include "backends/cuda/attention/cache_writes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "backends/cuda/attention/decode.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/loops/loops.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

bool is_write(const Group& group) {
  return group.anchor != nullptr && group.anchor->op.as<ops::Overwrite>();
}

bool touches(const Group& group, const Value* value) {
  return std::ranges::count(group.operands, value) > 0;
}

std::ptrdiff_t count_uses(const Group& group, const Value* value) {
  std::ptrdiff_t uses = 0;
  for (const Node* node : group.nodes) uses += std::ranges::count(node->inputs, value, home_of);
  return uses;
}

/// Whether each key, or each value, lies within one of the rows that are written, at one place.
bool lies_in_rows(const FusedAttention& op, std::size_t operand, const Size& length) {
  const Size& depth = op.shape[3];
  const Size& step = op.strides[4 * operand + 2];
  const auto is_whole = [&](const Size& size) { return exact_quotient(size, depth).has_value(); };
  return step.is_constant() && step.constant() > 0 && exact_quotient(step, length) &&
         is_whole(length) && is_whole(op.starts[operand]) && is_whole(op.strides[4 * operand]) &&
         is_whole(op.strides[4 * operand + 1]);
}

/// Whether the decoding kernel can make the write, which is to its keys or values.
bool can_write(const Group& attention, const Group& write) {
  const Node& node = *attention.anchor;
  const Value* state = write.anchor->output(0);
  std::ptrdiff_t uses = 0;
  for (const std::size_t operand : {1, 2}) {
    if (home_of(node.input(operand)) != state) continue;
    if (!lies_in_rows(*node.op.as<FusedAttention>(), operand, write.anchor->input(2)->shape()[1])) {
      return false;
    }
    ++uses;
  }
  const auto is_read = [&](const Value* record) { return touches(attention, record); };
  return uses > 0 && count_uses(attention, state) == uses &&
         count_uses(write, home_of(write.anchor->input(0))) == 1 &&
         std::ranges::none_of(std::span(write.stored).subspan(1), is_read);
}

/// Whether `group` can as well run after the others.
bool can_follow(const Group& group, std::span<const Group> others) {
  return std::ranges::none_of(others, [&](const Group& other) {
    const auto is_read = [&](const Value* result) { return touches(other, result); };
    const auto spoils = [&](const Node* node) {
      return node->op.as<ops::Overwrite>() && touches(group, home_of(node->input(0)));
    };
    return std::ranges::any_of(group.stored, is_read) || std::ranges::any_of(other.nodes, spoils);
  });
}

Group merged(std::vector<Group> parts) {
  const Group& attention = parts.back();
  Group whole = {{}, attention.stored, attention.anchor};
  std::set<const Value*> seen;
  for (const Group& part : parts) {
    std::vector<const Node*> nodes;
    std::ranges::set_union(whole.nodes, part.nodes, std::back_inserter(nodes), {}, &Node::number,
                           &Node::number);
    whole.nodes = std::move(nodes);
    for (const Value* operand : std::span(part.operands).first(part.reads)) {
      if (seen.insert(operand).second) whole.operands.push_back(operand);
    }
    seen.insert(part.stored.begin(), part.stored.end());
    if (is_write(part)) std::ranges::copy(part.stored, std::back_inserter(whole.stored));
  }
  whole.reads = whole.operands.size();
  std::ranges::copy(whole.stored, std::back_inserter(whole.operands));
  for (const Group& part : parts) {
    std::ranges::copy_if(part.operands, std::back_inserter(whole.operands),
                         [&](const Value* operand) { return !touches(whole, operand); });
  }
  for (Group& part : parts) {
    part.operands = whole.operands;
    part.reads = whole.reads;
  }
  whole.parts = std::move(parts);
  return whole;
}

}  // namespace

std::vector<Group> merge_cache_writes(std::vector<Group> groups, const Graph& graph) {
  std::unordered_map<const Value*, int> touchers;
  for (const Output& output : graph.outputs()) ++touchers[home_of(output.value)];
  for (const Group& group : groups) {
    for (const Value* operand : group.operands) ++touchers[operand];
  }
  std::vector<Group> result;
  for (Group& group : groups) {
    const auto* op = group.anchor != nullptr ? group.anchor->op.as<FusedAttention>() : nullptr;
    if (op == nullptr || !is_half(group.anchor->input(0)->dtype()) ||
        !may_decode(*op, graph.symbols())) {
      result.push_back(std::move(group));
      continue;
    }
    const Value* query = home_of(group.anchor->input(0));
    const auto only_makes_queries = [&](const Group& other) {
      return other.anchor == nullptr && other.reductions.empty() && !other.is_setup &&
             other.stored == Values{query} && touchers[query] == 2 &&
             count_uses(group, query) == 1 &&
             std::ranges::none_of(other.nodes, is_window, &Node::op);
    };
    std::vector<std::size_t> chosen;
    for (std::size_t index = 0; index < result.size(); ++index) {
      const Group& other = result[index];
      if ((is_write(other) ? can_write(group, other) : only_makes_queries(other)) &&
          can_follow(other, std::span(result).subspan(index + 1))) {
        chosen.push_back(index);
      }
    }
    if (std::ranges::none_of(chosen, [&](std::size_t index) { return is_write(result[index]); })) {
      result.push_back(std::move(group));
      continue;
    }
    std::vector<Group> parts;
    for (const std::size_t index : chosen) {
      const auto part = result.begin() + static_cast<std::ptrdiff_t>(index - parts.size());
      parts.push_back(std::move(*part));
      result.erase(part);
    }
    parts.push_back(std::move(group));
    result.push_back(merged(std::move(parts)));
  }
  return result;
}

std::vector<const Node*> cache_writes(const Group& group) {
  std::vector<const Node*> writes;
  for (const Group& part : group.parts) {
    if (is_write(part)) writes.push_back(part.anchor);
  }
  return writes;
}

Offers after_other_parts(Offers offers, const Group& group, const Workshop& workshop) {
  constexpr double kMicrosecondsAPart = 2;
  for (const Group& part : group.parts | std::views::reverse | std::views::drop(1)) {
    // The last of these suits many rows.
    Offer first = (is_write(part) ? overwrite_offers : pointwise_offers)(part, workshop).back();
    first.variant.cost = {{{kMicrosecondsAPart}}};
    offers = after(first, std::move(offers));
  }
  return offers;
}

}  // namespace offramp::cuda

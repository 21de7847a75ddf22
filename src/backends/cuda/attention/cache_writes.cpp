#include "backends/cuda/attention/cache_writes.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "backends/cuda/attention/decode.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/loops/loops.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

/// How many groups, and outputs of the graph, touch each value's memory.
using Touchers = std::unordered_map<const Value*, int>;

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

/// Whether the group is a norm of each head by itself.
bool is_head_norm(const Group& group, const Size& depth) {
  const Shape& shape = group.stored[0]->shape();
  return !group.reductions.empty() && std::ranges::all_of(group.reductions, [&](const Node* sum) {
    return is_short_sum(*sum) && sum->input(0)->shape().back() == depth &&
           product(sum->input(0)->shape()) == product(shape);
  });
}

/// Finds the groups that become parts of one with `attention`, among those that run before it.
class PartFinder {
 public:
  PartFinder(const Group& attention, const Touchers& touchers)
      : attention_(attention), touchers_(touchers) {}

  /// Their positions, from the last. None, unless one of them is a write.
  std::vector<std::size_t> find(std::span<const Group> earlier) {
    std::vector<std::size_t> found;
    for (std::size_t index = earlier.size(); index-- > 0;) {
      const Group& group = earlier[index];
      const std::span later = earlier.subspan(index + 1);
      if (!(is_write(group) ? takes_write(group, later) : takes_maker(group)) ||
          loses_an_operand(group, later)) {
        continue;
      }
      found.push_back(index);
      parts_.push_back(&group);
    }
    if (std::ranges::none_of(parts_, [](const Group* part) { return is_write(*part); })) return {};
    return found;
  }

 private:
  bool takes_write(const Group& write, std::span<const Group> later) const {
    const auto is_read = [&](const Value* result) {
      return std::ranges::any_of(later, [&](const Group& other) { return touches(other, result); });
    };
    return can_write(attention_, write) && std::ranges::none_of(write.stored, is_read);
  }

  /// It takes what only makes the queries, and norms on the way to those or to a write.
  bool takes_maker(const Group& group) const {
    if (group.anchor != nullptr || group.is_setup || group.stored.size() != 1 ||
        touchers_.at(group.stored[0]) != 2 ||
        std::ranges::any_of(group.nodes, is_window, &Node::op)) {
      return false;
    }
    const Value* made = group.stored[0];
    const Node& node = *attention_.anchor;
    const bool is_norm = is_head_norm(group, node.output()->shape()[3]);
    if (made == home_of(node.input(0))) {
      return count_uses(attention_, made) == 1 && (is_norm || group.reductions.empty());
    }
    // A short sum has no guard, and a row that data picks may not exist.
    const auto picks = [](const Node* reader) { return reader->op.facts().indexing.has_value(); };
    return is_norm && std::ranges::any_of(parts_, [&](const Group* part) {
             return touches(*part, made) && std::ranges::none_of(part->nodes, picks);
           });
  }

  /// Whether a state that it reads is overwritten by then.
  static bool loses_an_operand(const Group& group, std::span<const Group> later) {
    const auto spoils = [&](const Node* node) {
      return node->op.as<ops::Overwrite>() && touches(group, home_of(node->input(0)));
    };
    return std::ranges::any_of(
        later, [&](const Group& other) { return std::ranges::any_of(other.nodes, spoils); });
  }

  const Group& attention_;
  const Touchers& touchers_;
  std::vector<const Group*> parts_;
};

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

Offer offer_for(const Group& part, const Workshop& workshop) {
  if (!part.reductions.empty()) return likeliest_reduction_offer(part, workshop);
  // The last of these suits many rows.
  return (is_write(part) ? overwrite_offers : pointwise_offers)(part, workshop).back();
}

}  // namespace

std::vector<Group> merge_cache_writes(std::vector<Group> groups, const Graph& graph) {
  Touchers touchers;
  for (const Output& output : graph.outputs()) ++touchers[home_of(output.value)];
  for (const Group& group : groups) {
    for (const Value* operand : group.operands) ++touchers[operand];
  }
  std::vector<Group> result;
  for (Group& group : groups) {
    const auto* op = group.anchor != nullptr ? group.anchor->op.as<FusedAttention>() : nullptr;
    std::vector<Group> parts;
    if (op != nullptr && is_half(group.anchor->input(0)->dtype()) &&
        may_decode(*op, graph.symbols())) {
      for (const std::size_t index : PartFinder(group, touchers).find(result)) {
        parts.insert(parts.begin(), std::move(result[index]));
        result.erase(result.begin() + static_cast<std::ptrdiff_t>(index));
      }
    }
    parts.push_back(std::move(group));
    result.push_back(parts.size() > 1 ? merged(std::move(parts)) : std::move(parts[0]));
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
    Offer first = offer_for(part, workshop);
    first.variant.cost = {{{kMicrosecondsAPart}}};
    offers = after(first, std::move(offers));
  }
  return offers;
}

}  // namespace offramp::cuda

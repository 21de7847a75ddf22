// Works from the outputs back. Each kernel asks for the operands of its nodes, and says how it
// would walk them. A node that is wanted in one way joins that kernel; others are stored.

#include "backends/cuda/fuse/fusion.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <unordered_map>

#include "backends/backend.h"
#include "backends/cuda/attention/cache_writes.h"
#include "backends/cuda/attention/early_starts.h"
#include "backends/cuda/attention/masks.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/fuse/preludes.h"
#include "backends/cuda/fuse/siblings.h"
#include "backends/cuda/lower/operators.h"
#include "backends/cuda/lower/routing.h"
#include "backends/cuda/routines/routines.h"
#include "ir/extract.h"
#include "ir/kinds.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/overwrite.h"

namespace offramp::cuda {
namespace {

// These bound the size of a kernel, and so the time to compile it.
constexpr std::size_t kMaxOperands = 160;
constexpr std::size_t kMaxReductions = 4;

enum class Reuse { Once, Broadcast, Window };

/// How one kernel would walk a value.
struct Demand {
  std::size_t group = 0;
  const Node* path = nullptr;  ///< The last node that changed the position.
  bool aligned = false;        ///< It is at the position of the kernel's result, stretched.
  bool flat = false;           ///< It is as far along, in row-major order, as the kernel's result.
  bool in_rows = false;        ///< It is at the position of the reductions' operands, stretched.
  bool in_pairs = false;       ///< Each two neighbours go to one element of the kernel's result.
  Reuse reuse = Reuse::Once;

  bool merge(const Demand& other) {
    const bool same = path == other.path || (aligned && other.aligned) || (flat && other.flat) ||
                      (in_rows && other.in_rows);
    if (group != other.group || !same) return false;
    aligned = aligned && other.aligned;
    flat = flat && other.flat;
    in_rows = in_rows && other.in_rows;
    in_pairs = in_pairs && other.in_pairs;
    reuse = std::max(reuse, other.reuse);
    return true;
  }
};

struct Facts {
  bool follows_heavy = false;        ///< It follows a product, window or reduction one to one.
  const Node* statistic = nullptr;   ///< The reduction that it is an elementwise function of.
  const Node* normalizer = nullptr;  ///< Likewise, where it is as large as what was reduced.
  bool in_memory = false;            ///< Some reader needs it there.
  std::size_t first_reader = 0;      ///< Of those, the group that runs first.
  std::vector<Demand> demands = {};
};

bool stands_alone(const Op& op) {
  return is_one_of<FusedAttention, ops::Overwrite, TopOfRow, SortedPairs>(op) || has_routine(op);
}

/// An anchor's kernel computes the others itself: a mask, or indices and updates.
bool is_read_from_memory(const Node& anchor, std::size_t operand) {
  if (const auto* op = anchor.op.as<FusedAttention>()) return operand < op->first_mask();
  const bool writes_rows = is_slice_scatter(anchor) || anchor.op.as<ops::Overwrite>();
  return !writes_rows || operand == 0 || operand >= ops::Overwrite::kOwnOperands;
}

/// Each part of a concatenation is a branch of its own, which is far slower to compile.
std::size_t edges_of(const Node& node) {
  return node.inputs.size() * (node.op.as<ops::Concat>() ? 4 : 1);
}

bool have_one_count(const Value* one, const Value* other) {
  return product(one->shape()) == product(other->shape());
}

/// Whether each of its elements picks the one at its own position, as on the way down a tree.
bool is_index_of_each(const Value* input, const Node& node) {
  const bool picks_one = is_one_of<ops::GatherElements>(node) ||
                         (is_one_of<ops::Gather>(node) && node.input(0)->rank() == 1);
  return picks_one && input != node.input(0);
}

bool is_binary(const Op& op, std::initializer_list<ops::BinaryKind> kinds) {
  const auto* binary = op.as<ops::Binary>();
  return binary != nullptr && std::ranges::count(kinds, binary->kind) > 0;
}

/// Whether every kernel that wants it may as well compute it.
bool is_trivial(const Node& node) {
  if (node.op.as<ops::Cast>()) {
    return bit_width(node.output()->dtype()) > bit_width(node.input(0)->dtype());
  }
  return node.op.facts().is_view || node.op.as<ops::Pad>() || node.op.as<Unpack>() ||
         node.inputs.empty();
}

/// Whether computing it again for each element of a broadcast costs less than storing it.
bool is_cheap(const Node& node) {
  using enum ops::BinaryKind;
  if (const auto* op = node.op.as<ops::Unary>()) {
    using enum ops::UnaryKind;
    return op->kind == Abs || op->kind == Neg || op->kind == Relu || op->kind == Not;
  }
  if (node.op.as<Scale>()) return !is_encoded(node.output());
  return node.op.facts().is_elementwise && !node.op.is_composite() &&
         !is_binary(node.op, {Div, FloorDiv, Rem, Mod, Pow});
}

void find_alternates(Group& group) {
  for (const Node* node : group.nodes) {
    const auto* op = node->op.as<Alternate>();
    if (op != nullptr && home_of(node->input(0))->producer == group.anchor) {
      group.alternates.at(op->first) = node->output();
    }
  }
  std::ranges::for_each(group.parts, find_alternates);
}

void share_operands(Group& group) {
  for (Group& part : group.parts) {
    part.operands = group.operands;
    part.reads = group.reads;
    share_operands(part);
  }
}

void list_operands(Group& group) {
  std::unordered_set<const Value*> seen;
  for (const Node* node : group.nodes) {
    for (const Value* input : node->inputs) {
      if (seen.insert(home_of(input)).second) group.operands.push_back(home_of(input));
    }
    seen.insert(node->outputs.begin(), node->outputs.end());
  }
  group.reads = group.operands.size();
  group.operands.insert(group.operands.end(), group.stored.begin(), group.stored.end());
  if (group.anchor != nullptr && group.anchor != group.nodes.back() &&
      std::ranges::count(group.stored, group.anchor->output()) == 0) {
    group.operands.push_back(group.anchor->output());
  }
  for (const Group* whole = &group; !whole->parts.empty(); whole = &whole->parts[1]) {
    group.operands.push_back(whole->parts[0].stored[0]);
  }
  share_operands(group);
}

/// Lowering may look through a value that was to be stored before a write, back to the state.
void expect_no_stale_reads(const std::vector<Group>& groups) {
  std::unordered_set<const Value*> overwritten;
  for (const Group& group : groups) {
    const auto is_gone = [&](const Value* operand) { return overwritten.contains(operand); };
    if (std::ranges::any_of(group.operands, is_gone)) {
      fail<BuildError>("{} would read a state after it was written", group.nodes.back()->source);
    }
    if (group.anchor != nullptr && group.anchor->op.as<ops::Overwrite>()) {
      overwritten.insert(group.anchor->input(0));
    }
  }
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : uses_(count_uses(graph)), masks_(find_unstored_masks(graph)) {
    for (const Output& output : graph.outputs()) need_in_memory(output.value, 0);
    for (const Node& node : graph.nodes()) learn(node);
    for (const Node& node : std::views::reverse(graph.nodes())) settle(node);
  }

  Fusion finish(const Graph& graph, const Target& target) && {
    Fusion fusion = {{}, std::move(constants_)};
    for (Draft& draft : std::views::reverse(drafts_)) {
      std::ranges::reverse(draft.nodes);
      std::ranges::reverse(draft.reductions);
      draft.nodes.erase(std::ranges::unique(draft.nodes).begin(), draft.nodes.end());
      fusion.groups.push_back(std::move(draft));
    }
    fusion.groups = join_preludes(merge_siblings(std::move(fusion.groups)), graph, target);
    std::ranges::for_each(fusion.groups, find_alternates);
    std::ranges::for_each(fusion.groups, list_operands);
    expect_no_stale_reads(fusion.groups);
    fusion.groups = merge_cache_writes(std::move(fusion.groups), graph);
    find_early_starts(fusion.groups);
    return fusion;
  }

 private:
  struct Draft : Group {
    std::size_t edges = 0;
    bool has_window = false;
  };

  void learn(const Node& node) {
    for (const Value* input : node.inputs) {
      if (input->constant) constants_.insert(input);
    }
    if (stands_alone(node.op)) return;
    const Value* result = node.output();
    Facts& facts = facts_[result];
    const auto is_constant = [&](const Value* input) { return constants_.contains(input); };
    if (!node.inputs.empty() && std::ranges::all_of(node.inputs, is_constant) && !facts.in_memory &&
        !is_one_of<ops::Broadcast, Scale, Unpack>(node) && node.used_symbols().empty()) {
      constants_.insert(result);
    }
    if (node.op.as<ops::Reduce>()) facts.statistic = &node;
    facts.follows_heavy =
        facts.statistic || is_product(node.op) || is_window(node.op) || node.op.as<Alternate>();
    if (!node.op.facts().is_elementwise && !node.op.as<ops::Reshape>()) return;
    for (const Value* input : node.inputs) {
      const bool is_residual = uses_[input] > 1 && is_binary(node.op, {ops::BinaryKind::Add});
      if (is_residual) continue;
      const Facts& source = facts_[input];
      const Node* reduction = source.statistic != nullptr ? source.statistic : source.normalizer;
      if (reduction != nullptr && node.op.facts().is_elementwise &&
          reduction->input(0)->shape() == result->shape()) {
        facts.normalizer = reduction;
      }
      if (!have_one_count(input, result)) continue;
      facts.follows_heavy = facts.follows_heavy || facts_[input].follows_heavy;
      if (node.op.facts().is_elementwise && !facts.statistic)
        facts.statistic = facts_[input].statistic;
    }
  }

  void need_in_memory(const Value* value, std::size_t reader) {
    Facts& facts = facts_[home_of(value)];
    facts.in_memory = true;
    facts.first_reader = std::max(facts.first_reader, reader);
  }

  void ask(const Value* value, const Demand& demand) {
    std::vector<Demand>& demands = facts_[value].demands;
    if (std::ranges::none_of(demands, [&](Demand& other) { return other.merge(demand); })) {
      demands.push_back(demand);
    }
  }

  bool takes_reduction(const Node& node, const Demand& demand) const {
    const Draft& group = drafts_[demand.group];
    const Shape& rows = node.input(0)->shape();
    if (group.anchor != nullptr || group.reductions.size() == kMaxReductions) return false;
    if (!group.reductions.empty()) {
      const Node& other = *group.reductions.front();
      if (other.input(0)->shape() != rows || other.output()->shape() != node.output()->shape()) {
        return false;
      }
    }
    return demand.flat || demand.in_rows || (demand.aligned && group.stored[0]->shape() == rows);
  }

  bool sees_whole_rows(const Node& reduction, Demand demand) const {
    demand.flat = false;
    return takes_reduction(reduction, demand);
  }

  bool can_join(const Node& node, const Demand& demand) {
    const Draft& group = drafts_[demand.group];
    if (constants_.contains(node.output()) && !group.is_setup) return false;
    if (group.edges + edges_of(node) > kMaxOperands) return false;
    if (is_trivial(node) || masks_.contains(&node)) return true;
    if (node.op.as<ops::Reduce>()) return takes_reduction(node, demand);
    if (is_product(node.op)) {
      const bool follows = demand.flat || (demand.in_pairs && !node.op.as<BatchedProduct>());
      return follows && !group.anchor && group.reductions.empty() && !group.has_window;
    }
    // Sums of codes take 32 bits until they are scaled.
    if (const Node* source = node.op.as<Scale>() ? home_of(node.input(0))->producer : nullptr;
        source != nullptr && is_product(source->op) && !can_join(*source, demand)) {
      return false;
    }
    if (is_window(node.op)) return demand.flat && !group.anchor && group.reductions.empty();
    const Facts& facts = facts_[node.output()];
    // A norm's last steps stay with its statistics, rather than follow a reader that cannot.
    if (facts.normalizer != nullptr && !sees_whole_rows(*facts.normalizer, demand)) return false;
    if (demand.reuse != Reuse::Broadcast) return demand.reuse == Reuse::Once;
    if (facts.statistic != nullptr && takes_reduction(*facts.statistic, demand)) return true;
    // A rotary embedding is one, within the concatenation of a cache's new keys and values.
    if (node.op.as<ops::Concat>()) return group.anchor && group.anchor->op.as<ops::Overwrite>();
    return is_cheap(node) && !facts.follows_heavy;
  }

  /// A kernel of reductions that would read the value first can compute and store it instead.
  std::optional<Demand> host_for(const Node& node, const Facts& facts) {
    if (facts.demands.empty() || facts.follows_heavy || is_trivial(node)) return std::nullopt;
    const Demand first = std::ranges::max(facts.demands, {}, &Demand::group);
    const Draft& group = drafts_[first.group];
    if (group.reductions.empty() || first.group < facts.first_reader || !can_join(node, first) ||
        std::ranges::count(facts.demands, first.group, &Demand::group) > 1) {
      return std::nullopt;
    }
    const Shape& rows = group.reductions[0]->input(0)->shape();
    const bool is_in_step = first.in_rows || (first.aligned && group.stored[0]->shape() == rows);
    return is_in_step && node.output()->shape() == rows ? std::optional(first) : std::nullopt;
  }

  /// Whether the demand is of a kernel that so far only quantizes.
  bool only_encodes(const Demand& demand) const {
    const Draft& group = drafts_[demand.group];
    return is_encoded(group.stored[0]) && demand.flat && demand.reuse == Reuse::Once &&
           !group.anchor && group.reductions.empty() && !group.has_window;
  }

  /// Such a kernel can also compute a value that others read in floats, and store both.
  std::optional<Demand> encoder_for(const Node& node, const Facts& facts) {
    if (facts.demands.empty()) return std::nullopt;
    const Demand first = std::ranges::max(facts.demands, {}, &Demand::group);
    const bool suits = only_encodes(first) && first.aligned && first.group >= facts.first_reader &&
                       drafts_[first.group].stored[0]->shape() == node.output()->shape() &&
                       std::ranges::count(facts.demands, first.group, &Demand::group) == 1;
    return suits && !is_trivial(node) && can_join(node, first) ? std::optional(first)
                                                               : std::nullopt;
  }

  void join(const Node& node, const Demand& demand) {
    Draft& group = drafts_[demand.group];
    group.nodes.push_back(&node);
    group.edges += edges_of(node);
    if (is_product(node.op) || stands_alone(node.op)) {
      group.anchor = &node;
      for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
        if (is_read_from_memory(node, operand)) {
          need_in_memory(node.input(operand), demand.group);
        } else {
          const Reuse reuse = operand == 2 ? Reuse::Once : Reuse::Broadcast;
          ask(node.input(operand), {.group = demand.group, .path = &node, .reuse = reuse});
        }
      }
      return;
    }
    if (node.op.as<ops::Reduce>()) group.reductions.push_back(&node);
    group.has_window = group.has_window || is_window(node.op);
    for (const Value* input : node.inputs) ask(input, demand_on(input, node, demand));
  }

  Demand demand_on(const Value* input, const Node& node, Demand demand) const {
    const bool stretches = !have_one_count(input, node.output());
    const Reuse repeated = std::max(demand.reuse, Reuse::Broadcast);
    if (node.op.facts().is_elementwise) {
      demand.flat = demand.flat && !stretches;
      demand.in_pairs = false;
      if (stretches) demand.reuse = repeated;
      return demand;
    }
    Demand moved = {.group = demand.group, .path = &node, .reuse = demand.reuse};
    if (node.op.as<ops::Reduce>()) {
      moved.aligned = drafts_[demand.group].stored[0]->shape() == input->shape();
      moved.in_rows = true;
      moved.reuse = Reuse::Once;
    } else if (node.op.as<ops::Reshape>()) {
      moved.flat = demand.flat;
      moved.in_pairs = demand.in_pairs;
    } else if (node.op.as<Alternate>()) {
      // Between them, the two read each element once.
      moved.path = input->producer;
      moved.in_pairs = demand.flat;
    } else if (is_index_of_each(input, node)) {
      moved.aligned = demand.aligned;
      moved.in_rows = demand.in_rows;
    } else if (is_window(node.op)) {
      moved.reuse = Reuse::Window;
    } else if (!node.op.facts().is_view || node.op.as<ops::Broadcast>()) {
      moved.reuse = repeated;
    }
    return moved;
  }

  void settle(const Node& node) {
    if (!stands_alone(node.op)) {
      const Facts& facts = facts_[node.output()];
      const auto is_met = [&](const Demand& demand) { return can_join(node, demand); };
      const bool is_inlined =
          !facts.in_memory &&
          (facts.demands.size() <= 1 || is_trivial(node) || masks_.contains(&node)) &&
          std::ranges::all_of(facts.demands, is_met);
      if (is_inlined || node.op.as<ops::Reshape>()) {
        for (const Demand& demand : facts.demands) join(node, demand);
        return;
      }
      std::optional<Demand> host = encoder_for(node, facts);
      if (!host) host = host_for(node, facts);
      if (host) {
        drafts_[host->group].stored.push_back(node.output());
        return join(node, *host);
      }
    } else if (node.op.as<FusedAttention>()) {
      const Facts& facts = facts_[node.output()];
      if (!facts.in_memory && facts.demands.size() == 1 && only_encodes(facts.demands[0])) {
        return join(node, Demand(facts.demands[0]));
      }
    }
    Draft& group = drafts_.emplace_back();
    group.stored = node.outputs;
    group.is_setup = node.outputs.size() == 1 && constants_.contains(node.output());
    join(node, {.group = drafts_.size() - 1, .aligned = true, .flat = true});
  }

  const ValueTable<std::size_t> uses_;
  const std::unordered_set<const Node*> masks_;
  std::unordered_map<const Value*, Facts> facts_;
  std::unordered_set<const Value*> constants_;
  std::deque<Draft> drafts_;  // The last to run comes first.
};

}  // namespace

std::size_t Group::operand_of(const Value* value) const {
  const auto found = std::ranges::find(operands, home_of(value));
  invariant(found != operands.end(), "a kernel touches only its group's operands");
  return found - operands.begin();
}

bool is_product(const Op& op) {
  return is_one_of<Product, BatchedProduct, RoutedProduct, ImageConvolution>(op);
}

bool is_window(const Op& op) { return op.as<Depthwise>() || op.as<ImagePool>(); }

bool is_slice_scatter(const Node& node) {
  const auto* op = node.op.as<ops::ScatterNd>();
  return op != nullptr && op->kind == ops::ScatterKind::Replace &&
         bit_width(node.output()->dtype()) >= 8;
}

Fusion fuse(const Graph& graph, const Target& target) { return Fuser(graph).finish(graph, target); }

}  // namespace offramp::cuda

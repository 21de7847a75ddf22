#include "passes/masks.h"

#include <cmath>

#include "backends/reference/reference.h"
#include "ops/movement.h"
#include "passes/match.h"
#include "passes/patterns.h"
#include "passes/ramps.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using ops::BinaryKind;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kMaxDepth = 8;
constexpr std::size_t kMaxEvaluatedNodes = 64;
constexpr std::int64_t kMaxEvaluatedElements = 1 << 24;

/// Appends the nodes that compute `x` from constants alone, in an order in which they can run.
bool collect_recipe(const Value* x, std::set<const Node*>& seen, std::vector<const Node*>& order) {
  if (!is_static(x->shape()) || element_count(evaluate(x->shape())) > kMaxEvaluatedElements) {
    return false;
  }
  const Node* node = x->producer;
  if (node == nullptr) return x->constant.has_value();
  if (!seen.insert(node).second) return true;
  if (seen.size() > kMaxEvaluatedNodes || !node->bodies.empty() || node->outputs.size() != 1 ||
      !node->used_symbols().empty() || !reference::has_kernel(node->op)) {
    return false;
  }
  for (const Value* input : node->inputs) {
    if (!collect_recipe(input, seen, order)) return false;
  }
  order.push_back(node);
  return true;
}

/// Also of what `fold` left to be computed because it is much larger than its operands.
std::optional<Tensor> value_of(const Value* x) {
  std::set<const Node*> seen;
  std::vector<const Node*> order;
  if (!collect_recipe(x, seen, order)) return std::nullopt;
  std::unordered_map<const Value*, Tensor> values;
  const auto get = [&](const Value* value) {
    return value->constant ? value->constant->tensor : values.at(value);
  };
  for (const Node* node : order) {
    std::vector<Tensor> inputs;
    std::ranges::transform(node->inputs, std::back_inserter(inputs), get);
    values.emplace(node->output(), reference::evaluate(node->op, inputs).at(0));
  }
  return get(x);
}

MaskFacts facts_of_values(const Tensor& mask) {
  std::vector<double> biases = elements<double>(mask);
  if (biases.empty()) return {};
  if (mask.dtype() == DType::Bool) {
    for (double& bias : biases) bias = bias != 0 ? 0 : kHidden;
  }
  const auto is_zero = [](double bias) { return bias == 0; };
  if (std::ranges::any_of(biases, [](double bias) { return std::isnan(bias); })) return {};

  const std::int64_t queries = mask.shape().end()[-2];
  const std::int64_t keys = mask.shape().back();
  const std::int64_t offset = std::ranges::count_if(std::span(biases).first(keys), is_zero) - 1;
  MaskFacts facts = {std::ranges::min(biases), std::ranges::all_of(biases, is_zero)};
  const auto is_hiding = [&](double bias) { return bias == facts.least && bias <= kHidingBias; };
  bool is_causal = offset >= 0;
  for (std::int64_t index = 0; index * keys < std::ssize(biases); ++index) {
    const auto row = std::span(biases).subspan(index * keys, keys);
    const std::int64_t seen = std::min(index % queries + offset + 1, keys);
    is_causal = is_causal && std::ranges::all_of(row.first(seen), is_zero) &&
                std::ranges::all_of(row.subspan(seen), is_hiding);
  }
  if (is_causal) facts.causal_offset = offset;
  return facts;
}

/// For the mask that shows the keys at which `condition` is `outcome`.
MaskFacts facts_of_positions(const Value* condition, bool outcome, const Symbols& symbols) {
  if (keeps_matrices(condition)) condition = condition->producer->input(0);
  if (unary(ops::UnaryKind::Not, any(condition))(condition)) outcome = !outcome;
  Ramps ramps(symbols, condition->shape());
  if (const auto ramp = ramps.of(condition); ramp && ramp->start == (outcome ? 1 : 0)) {
    return {.least = 0, .is_open = true};
  }
  const std::optional<Ramp> margin = ramps.margin(condition, outcome);
  if (!margin || !symbols.known_at_most(0, margin->start)) return {};
  Dims diagonal(condition->rank() - 2, 0);
  diagonal.insert(diagonal.end(), {1, -1});
  if (margin->steps != diagonal) return {};
  return {.causal_offset = margin->start};
}

/// A choice between leaving a key as it is and hiding it.
struct Choice {
  const Value* condition = nullptr;
  bool outcome = true;  ///< The one that shows a key.
  double bias = kHidden;
};

/// A number, perhaps broadcast, as the bias that it is in a mask.
Pattern bias_of(double& bias) {
  return where([&bias](const Value* x) {
    if (!number(bias)(before_broadcasts(x))) return false;
    if (x->dtype() == DType::Bool) bias = bias != 0 ? 0 : kHidden;
    return true;
  });
}

std::optional<Choice> as_choice(const Value* mask) {
  const Value* condition = nullptr;
  double if_true = 0;
  double if_false = 0;
  if (!op<ops::Select>(any(condition), bias_of(if_true), bias_of(if_false))(mask) ||
      !end_alike(condition->shape(), mask->shape(), 2)) {
    return std::nullopt;
  }
  if (if_true == 0 && if_false <= kHidingBias) return Choice{condition, true, if_false};
  if (if_false == 0 && if_true <= kHidingBias) return Choice{condition, false, if_true};
  return std::nullopt;
}

/// Joins two masks, each of which hides by itself.
Pattern conjunction(const Pattern& one, const Pattern& other) {
  return binary(BinaryKind::And, one, other) || binary(BinaryKind::Add, one, other);
}

/// Of a conjunction, the other part if one can go. Else the mask itself.
const Value* without_part(const Value* mask, const Test& can_go) {
  mask = before_broadcasts(mask);
  const Value* rest = nullptr;
  return conjunction(where(can_go), any(rest))(mask) ? rest : mask;
}

/// What is known of `part` once it is stretched to `whole`.
MaskFacts stretched(MaskFacts facts, const Value* part, const Value* whole) {
  if (!end_alike(part->shape(), whole->shape(), 2)) facts.causal_offset.reset();
  return facts;
}

/// Whether `op` now does all that the mask did. It is unchanged otherwise.
bool absorb(ops::Attention& op, const Value* mask, const MaskFacts& facts, const Values& operands) {
  if (facts.is_open) return true;
  const Size& queries = operands[0]->shape()[2];
  const Size& keys = operands[1]->shape()[2];
  const std::optional<Size>& offset = facts.causal_offset;
  if (!offset || !end_alike(mask->shape(), {queries, keys}, 2)) return false;
  if (op.look_back != ops::Attention::kUnbounded) return false;
  if (op.look_ahead != ops::Attention::kUnbounded) {
    return op.look_ahead == 0 && op.offset == *offset;
  }
  // Fused kernels know the diagonals through the first corner and through the last.
  if (*offset != 0 && *offset != keys - queries) return false;
  op.look_ahead = 0;
  op.offset = *offset;
  if (op.hiding == ops::Hiding::Skip) op.hiding = ops::Hiding::Add;
  if (mask->dtype() != DType::Bool) op.hidden_score = facts.least;
  return true;
}

}  // namespace

const MaskFacts& Masks::facts(const Value* mask, const Symbols& symbols) {
  if (const auto known = facts_.find(mask); known != facts_.end()) return known->second;
  ++depth_;
  MaskFacts found = depth_ <= kMaxDepth ? study(mask, symbols) : MaskFacts();
  --depth_;
  if (is_float(mask->dtype()) && found.least < -largest_float(mask->dtype())) found.least = kHidden;
  return facts_[mask] = std::move(found);
}

MaskFacts Masks::study(const Value* mask, const Symbols& symbols) {
  const auto of_part = [&](const Value* part) {
    return stretched(facts(part, symbols), part, mask);
  };
  if (const Value* source = before_broadcasts(mask); source != mask) return of_part(source);
  if (keeps_matrices(mask)) return of_part(mask->producer->input(0));
  if (const std::optional<Tensor> values = value_of(mask)) return facts_of_values(*values);
  if (mask->producer == nullptr) return {};
  const Values& in = mask->producer->inputs;

  if (const std::optional<Choice> choice = as_choice(mask)) {
    MaskFacts found = choice->outcome ? of_part(choice->condition)
                                      : facts_of_positions(choice->condition, false, symbols);
    found.least = std::max(found.least, choice->bias);
    return found;
  }
  if (conjunction(any(), any())(mask)) {
    const MaskFacts left = of_part(in[0]);
    const MaskFacts right = of_part(in[1]);
    if (left.is_open || right.is_open) return left.is_open ? right : left;
    return {left.least + right.least};
  }
  if (mask->dtype() == DType::Bool) return facts_of_positions(mask, true, symbols);
  if (before_casts(mask) != mask) return {of_part(in[0]).least};
  if (produced_by<ops::Select>(mask)) return {std::min(of_part(in[1]).least, of_part(in[2]).least)};
  return {};
}

void Masks::simplify(Builder& b, ops::Attention& op, Values& operands) {
  const auto is_open = [&](const Value* mask) { return facts(mask, b.symbols()).is_open; };
  const auto masks = operands.begin() + static_cast<std::ptrdiff_t>(op.first_mask());
  operands.erase(std::remove_if(masks, operands.end(), is_open), operands.end());
  if (operands.size() != op.first_mask() + 1) return;
  // A bias may turn into a window or a bool mask, which then has to hide by adding.
  if (operands.back()->dtype() != DType::Bool && op.hiding != ops::Hiding::Skip) {
    if (op.has_window()) return;
    op.hiding = ops::Hiding::Skip;
    op.hidden_score = kHidden;
  }
  operands.back() = rest_of(b, op, operands.back(), operands);
  if (operands.back() == nullptr) operands.pop_back();
}

const Value* Masks::rest_of(Builder& b, ops::Attention& op, const Value* mask,
                            const Values& operands) {
  const auto absorbs = [&](const Value* part) {
    return absorb(op, part, facts(part, b.symbols()), operands);
  };
  const auto is_open = [&](const Value* part) { return facts(part, b.symbols()).is_open; };
  // A finite bias does not hide a key from a query to which all the others are as low.
  const auto absorbs_part = [&](const Value* part) {
    const bool hides = part->dtype() == DType::Bool && op.hidden_score == kHidden;
    return hides ? absorbs(part) : is_open(part);
  };
  for (int step = 0; step < kMaxDepth; ++step) {
    mask = before_broadcasts(mask);
    if (absorbs(mask)) return nullptr;
    const Value* rest = without_part(mask, absorbs_part);
    if (const std::optional<Choice> choice = as_choice(mask); choice && choice->outcome) {
      const Value* condition = without_part(choice->condition, is_open);
      if (choice->bias == kHidden) {
        rest = choice->condition;
      } else if (condition != choice->condition) {
        rest = b.select(condition, b.scalar(0, mask->dtype()), choice->bias);
      }
    }
    if (rest == mask) break;
    mask = rest;
  }
  return mask;
}

}  // namespace offramp::passes

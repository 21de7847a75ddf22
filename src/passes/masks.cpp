#include "passes/masks.h"

#include <cmath>

#include "backends/reference/reference.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::passes {
namespace {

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
  const auto is_hiding = [](double bias) { return bias <= kHidingBias; };
  const auto is_infinite = [](double bias) { return bias == kHidden; };
  if (std::ranges::any_of(biases, [](double bias) { return std::isnan(bias); })) return {};

  const std::int64_t queries = mask.shape()[2];
  const std::int64_t keys = mask.shape()[3];
  const std::int64_t offset = std::ranges::count_if(std::span(biases).first(keys), is_zero) - 1;
  MaskFacts facts = {std::ranges::min(biases), std::ranges::all_of(biases, is_zero), false};
  bool is_causal = offset >= 0;
  for (std::int64_t index = 0; index * keys < std::ssize(biases); ++index) {
    const auto row = std::span(biases).subspan(index * keys, keys);
    const std::int64_t seen = std::min(index % queries + offset + 1, keys);
    facts.may_blind = facts.may_blind || std::ranges::all_of(row, is_infinite);
    is_causal = is_causal && std::ranges::all_of(row.first(seen), is_zero) &&
                std::ranges::all_of(row.subspan(seen), is_hiding);
  }
  if (is_causal) facts.causal_offset = offset;
  return facts;
}

/// The condition, if `mask` is 0 where that holds and hides the other keys with `bias`.
const Value* condition_of(const Value* mask, double& bias) {
  if (!produced_by<ops::Select>(mask)) return nullptr;
  const Values& in = mask->producer->inputs;
  bias = number(in[2]).value_or(0);
  return number(in[1]) == 0 && bias <= kHidingBias ? in[0] : nullptr;
}

/// Joins two masks, each of which hides by itself.
bool is_conjunction(const Value* mask) {
  const auto* op = produced_by<ops::Binary>(mask);
  return op != nullptr && (op->kind == BinaryKind::And || op->kind == BinaryKind::Add);
}

}  // namespace

const MaskFacts& Masks::facts(const Value* mask) {
  if (const auto known = facts_.find(mask); known != facts_.end()) return known->second;
  ++depth_;
  MaskFacts found = depth_ <= kMaxDepth ? study(mask) : MaskFacts();
  --depth_;
  if (is_float(mask->dtype()) && found.least < -largest_float(mask->dtype())) found.least = kHidden;
  if (found.least != kHidden) found.may_blind = false;
  return facts_[mask] = std::move(found);
}

MaskFacts Masks::study(const Value* mask) {
  if (const Value* source = before_broadcasts(mask); source != mask) {
    MaskFacts found = facts(source);
    if (!end_alike(source->shape(), mask->shape(), 2)) found.causal_offset.reset();
    return found;
  }
  if (const std::optional<Tensor> values = value_of(mask)) return facts_of_values(*values);
  if (mask->dtype() == DType::Bool) return {};

  if (double bias = 0; const Value* condition = condition_of(mask, bias)) {
    MaskFacts found = facts(condition);
    found.least = std::max(found.least, bias);
    return found;
  }
  if (before_casts(mask) != mask) return {facts(mask->producer->input(0)).least};
  if (produced_by<ops::Select>(mask)) {
    const Values& in = mask->producer->inputs;
    return {std::min(facts(in[1]).least, facts(in[2]).least)};
  }
  if (is_conjunction(mask)) {
    const Values& in = mask->producer->inputs;
    return {facts(in[0]).least + facts(in[1]).least};
  }
  return {};
}

/// Whether `op` now does all that the mask did. It is unchanged otherwise.
bool Masks::absorb(ops::Attention& op, const Value* mask, const Size& queries, const Size& keys) {
  const MaskFacts& known = facts(mask);
  if (known.is_open) return true;
  const std::optional<Size>& offset = known.causal_offset;
  if (!offset || !end_alike(mask->shape(), {queries, keys}, 2)) return false;
  if (op.look_back != ops::Attention::kUnbounded) return false;
  if (op.look_ahead != ops::Attention::kUnbounded) {
    return op.look_ahead == 0 && op.offset == *offset;
  }
  // Fused kernels know the diagonals through the first corner and through the last.
  if (*offset != 0 && *offset != keys - queries) return false;
  op.look_ahead = 0;
  op.offset = *offset;
  return true;
}

const Value* Masks::simplify(ops::Attention& op, const Value* mask, const Size& queries,
                             const Size& keys) {
  for (int step = 0; step < kMaxDepth; ++step) {
    mask = before_broadcasts(mask);
    if (absorb(op, mask, queries, keys)) return nullptr;
    const Value* rest = nullptr;
    if (double bias = 0; const Value* condition = condition_of(mask, bias)) {
      if (bias == kHidden) rest = condition;
    } else if (is_conjunction(mask)) {
      for (const std::size_t side : {0, 1}) {
        // A finite bias does not hide a key from a query to which all others are as low.
        const Value* part = mask->producer->input(side);
        const bool is_strict = part->dtype() == DType::Bool || facts(part).is_open;
        if (rest == nullptr && is_strict && absorb(op, part, queries, keys)) {
          rest = mask->producer->input(1 - side);
        }
      }
    }
    if (rest == nullptr) break;
    mask = rest;
  }
  return mask;
}

}  // namespace offramp::passes

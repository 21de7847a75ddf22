#include "precision/policy.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "ops/linear.h"
#include "ops/quantization.h"
#include "ops/quantized_layers.h"
#include "ops/sorting.h"
#include "passes/patterns.h"
#include "precision/demands.h"
#include "precision/masks.h"
#include "precision/roles.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"

namespace offramp::precision {
namespace {

using ops::BinaryKind;
using ops::ReduceKind;
using ops::UnaryKind;
using passes::is;

// A constant counts as large well inside the range, since a model may add several masks.
constexpr double kConstantHeadroom = 8;
constexpr std::int64_t kLongestShortSum = 16;

/// Why the readers of a value cannot have it in 16 bits. A later one outweighs an earlier.
enum class Hazard {
  None,
  Unbounded,  ///< A sum or an epsilon, on its way to the quotient that brings it back into range.
  Counted,    ///< Made of integers and constants alone.
  Tiny,       ///< A constant that would vanish.
  Large,
};

bool is_fp32(const Value* x) { return x->dtype() == DType::Float32; }

bool is_long_sum(const Node& node) {
  if (node.op.as<ops::Cumulative>() || is<ops::Reduce>(node, ReduceKind::Product)) return true;
  if (!is<ops::Reduce>(node, ReduceKind::Sum)) return false;
  Size count = 1;
  for (const auto axis : node.op.as<ops::Reduce>()->axes)
    count = count * node.input(0)->shape()[axis];
  return !count.is_constant() || count.constant() > kLongestShortSum;
}

/// Whether a large operand makes no large result.
bool tames(const Node& node) {
  using enum UnaryKind;
  const auto is_kind = [&](UnaryKind kind) { return is<ops::Unary>(node, kind); };
  return node.op.facts().is_layer ||
         std::ranges::any_of(std::array{Exp, Log, Sigmoid, Tanh, Erf, Sign, Sin, Cos}, is_kind);
}

/// Such as the upper end of a clamp, for which infinity does as well as 1e38.
bool is_idle_bound(const Node& node, const Value* x, double limit) {
  if (!is_clamp(node) || !x->constant) return false;
  const double sign = is<ops::Binary>(node, BinaryKind::Min) ? 1 : -1;
  return std::ranges::all_of(elements<double>(x->constant->tensor),
                             [&](double bound) { return sign * bound > -limit; });
}

/// Whether only its weights are quantized, by scales that the narrow type holds.
bool has_narrow_scales(const Node& node, DType narrow) {
  std::optional<ops::PackedWeights> weights = ops::find_packed_table(node);
  if (!weights && !node.inputs.empty() && !ops::find_dequantized(node.input(0)) &&
      !node.op.as<ops::MatMul>()) {
    weights = ops::find_packed_weights(node);
  }
  return weights && ops::holds_scales(narrow, weights->scales->constant.value().tensor);
}

class Chooser {
 public:
  Chooser(const Graph& graph, DType narrow, const Evidence& evidence)
      : graph_(graph),
        evidence_(evidence),
        exact_(find_exact_nodes(graph)),
        limit_(largest_float(narrow) / kConstantHeadroom),
        least_normal_(narrow == DType::Float16 ? 0x1p-14 : 0x1p-126),
        policy_{narrow} {}

  Policy run() && {
    // Callers hide keys with the lowest float32.
    const ValueSet masks = find_masks(graph_);
    for (const Value* input : graph_.inputs()) {
      if (masks.contains(input) && is_fp32(input)) hazards_[input] = Hazard::Large;
    }
    for (const Node& node : graph_.nodes()) decide(node);
    settle_moves();
    for (const Node* node : policy_.narrowed) {
      if (has_large_masks(*node)) policy_.with_large_masks.insert(node);
    }
    return std::move(policy_);
  }

 private:
  Hazard hazard_of(const Value* x) {
    if (!is_fp32(x)) return Hazard::None;
    const auto [entry, is_new] = hazards_.emplace(x, Hazard::None);
    if (evidence_.overflowing.contains(x)) entry->second = Hazard::Large;
    if (is_new && x->constant) {
      const double magnitude = largest_magnitude(x->constant->tensor);
      if (magnitude > limit_) entry->second = Hazard::Large;
      if (magnitude > 0 && magnitude < least_normal_) entry->second = Hazard::Tiny;
    }
    return entry->second;
  }

  /// The worst hazard among the operands that matter to the node.
  Hazard hazard_for(const Node& node) {
    Hazard worst = Hazard::None;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* x = node.input(index);
      const Hazard hazard = hazard_of(x);
      const bool is_harmless = !narrows_operand(node, index) || node.op.role(index) == Role::Mask ||
                               (hazard == Hazard::Large && is_idle_bound(node, x, limit_)) ||
                               (hazard == Hazard::Unbounded && node.op.facts().is_layer);
      if (!is_harmless) worst = std::max(worst, hazard);
    }
    return worst;
  }

  bool reads_only(const Node& node, Hazard hazard) {
    return std::ranges::all_of(node.inputs, [&](const Value* x) {
      return !is_fp32(x) || x->constant || hazard_of(x) == hazard;
    });
  }

  Hazard hazard_of_result(const Node& node, Hazard given) {
    if (node.inputs.empty()) return Hazard::Counted;
    if (node.op.as<ops::Cast>()) {
      const DType from = node.input(0)->dtype();
      return is_integer(from) && bit_width(from) > 8 ? Hazard::Counted : Hazard::None;
    }
    if (node.op.facts().moves_data && given != Hazard::Counted) return given;
    if (given == Hazard::Large) {
      const bool only_divides =
          is<ops::Binary>(node, BinaryKind::Div) && hazard_of(node.input(0)) != given;
      return tames(node) || only_divides ? Hazard::None : given;
    }
    if (given == Hazard::Counted && reads_only(node, given)) {
      const bool is_wave =
          is<ops::Unary>(node, UnaryKind::Sin) || is<ops::Unary>(node, UnaryKind::Cos);
      return is_wave ? Hazard::None : given;
    }
    if (is_long_sum(node) || (exact_.contains(&node) && exact_.at(&node) == kStatistics)) {
      return Hazard::Unbounded;
    }
    if (given == Hazard::Tiny) return node.op.facts().is_layer ? Hazard::None : Hazard::Unbounded;
    const bool goes_on = given == Hazard::Unbounded && reads_only(node, given) && !tames(node);
    return goes_on ? given : Hazard::None;
  }

  std::string reason_to_keep(const Node& node, Hazard given) const {
    if (evidence_.pins.contains(&node)) return evidence_.pins.at(&node);
    if (exact_.contains(&node)) return exact_.at(&node);
    if (is_long_sum(node)) return "it is a long sum or product";
    if (!node.bodies.empty()) return "it is control flow";
    if (!node.op.facts().suits_16_bits) return "its operator is not lowered to 16 bits";
    if (std::ranges::any_of(node.inputs, produced_by<ops::Dequantize>) &&
        !has_narrow_scales(node, policy_.narrow)) {
      return "it reads quantized values";
    }
    if (node.op.facts().moves_data) return "";
    const auto overflows = [&](const Value* x) { return evidence_.overflowing.contains(x); };
    if (std::ranges::any_of(node.outputs, overflows)) {
      return fmt::format("its result overflows on {}", evidence_.seen_on);
    }
    switch (given) {
      case Hazard::None: return "";
      case Hazard::Unbounded: return "it reads a sum, or a value with an epsilon in it";
      case Hazard::Counted: return "it computes with sizes or other integers";
      case Hazard::Tiny: return fmt::format("it reads a constant too small for {}", policy_.narrow);
      case Hazard::Large: break;
    }
    if (std::ranges::any_of(node.inputs, overflows)) {
      return fmt::format("its operand overflows on {}", evidence_.seen_on);
    }
    return fmt::format("it reads values that may be too large for {}", policy_.narrow);
  }

  void decide(const Node& node) {
    if (std::ranges::none_of(node.inputs, is_fp32) && std::ranges::none_of(node.outputs, is_fp32)) {
      return;
    }
    const Hazard given = hazard_for(node);
    const Hazard result = hazard_of_result(node, given);
    for (const Value* output : node.outputs) {
      if (is_fp32(output)) hazards_[output] = result;
    }
    // A cast reads its operand as that comes, and its readers cast from there.
    if (node.op.as<ops::Cast>()) return;
    std::string reason = reason_to_keep(node, given);
    if (reason.empty() && has_large_masks(node) &&
        !can_narrow_masks(*node.op.as<ops::Attention>())) {
      reason = fmt::format("its masks cannot be joined in {}", policy_.narrow);
    }
    // It would take a cast to round what is only compared.
    const bool compares = node.op.as<ops::TopK>() || std::ranges::none_of(node.outputs, is_fp32);
    if (reason.empty() && compares &&
        std::ranges::none_of(node.inputs, [&](const Value* x) { return is_narrowed(x); })) {
      reason = "it compares values that are in float32";
    }
    if (!reason.empty()) {
      policy_.kept[&node] = std::move(reason);
      return;
    }
    policy_.narrowed.insert(&node);
    const auto is_wide = [&](const Value* x) {
      return is_fp32(x) && !x->constant && !is_narrowed(x);
    };
    if (node.op.facts().moves_data &&
        (given != Hazard::None || std::ranges::any_of(node.inputs, is_wide))) {
      undecided_.insert(&node);
    }
  }

  bool is_narrowed(const Value* x) const {
    return is_fp32(x) && policy_.narrowed.contains(x->producer) &&
           !undecided_.contains(x->producer);
  }

  bool is_large_mask(const Node& node, std::size_t operand) {
    return node.op.role(operand) == Role::Mask && hazard_of(node.input(operand)) == Hazard::Large;
  }

  bool has_large_masks(const Node& node) {
    return node.op.as<ops::Attention>() &&
           (is_large_mask(node, node.inputs.size() - 1) || adds_large_score(node, limit_));
  }

  /// What only moves float32 needs no cast on either side, if something wants float32 of it.
  void settle_moves() {
    ValueSet wanted;
    for (const Output& output : graph_.outputs()) wanted.insert(output.value);
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      if (undecided_.contains(&node) && wanted.contains(node.output())) {
        policy_.narrowed.erase(&node);
        policy_.kept[&node] = "it moves values that are in float32 before and after";
      }
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        const bool narrows = policy_.narrowed.contains(&node) && narrows_operand(node, index);
        if (!narrows || is_large_mask(node, index)) wanted.insert(node.input(index));
      }
    }
  }

  const Graph& graph_;
  const Evidence& evidence_;
  const Reasons exact_;
  const double limit_;
  const double least_normal_;
  Policy policy_;
  std::unordered_map<const Value*, Hazard> hazards_;
  std::unordered_set<const Node*> undecided_;
};

}  // namespace

Policy choose_policy(const Graph& graph, DType narrow, const Evidence& evidence) {
  return Chooser(graph, narrow, evidence).run();
}

}  // namespace offramp::precision

#include "precision/packing/balance.h"

#include <algorithm>
#include <cmath>

#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "passes/patterns.h"

namespace offramp::precision {
namespace {

using ops::BinaryKind;
using passes::is;

/// Each channel's sum of squares over some of the rows.
std::vector<float> energies_of(const Matrix& weights) {
  constexpr std::int64_t kStrips = 32;
  std::vector<float> sums(weights.depth());
  const std::int64_t step = std::max(kLanes, weights.rows() / kStrips);
  for (std::int64_t first = 0; first < weights.rows(); first += step) {
    const std::vector<Lanes> strip = weights.strip(first);
    for (std::size_t channel = 0; channel < sums.size(); ++channel) {
      for (const float weight : strip[channel]) sums[channel] += weight * weight;
    }
  }
  return sums;
}

/// The first and one-past-last channel, if the node takes a run of them.
std::optional<std::pair<std::int64_t, std::int64_t>> channels_of(const Node* node) {
  const auto* slice = node != nullptr ? node->op.as<ops::Slice>() : nullptr;
  if (slice == nullptr || slice->steps.back() != 1 || !slice->starts.back().is_constant() ||
      !slice->shape.back().is_constant()) {
    return std::nullopt;
  }
  return std::pair(slice->starts.back().constant(),
                   (slice->starts.back() + slice->shape.back()).constant());
}

}  // namespace

// A block's noise goes with the energy of its weights, and costs as much as its inputs have. The
// product of the two sums is least at the fourth root of their ratio.
std::vector<float> choose_balance(const Matrix& weights, std::span<const float> importance) {
  constexpr float kLeast = 1.0F / 8;
  constexpr float kMost = 4;
  std::vector<float> factors = energies_of(weights);
  for (std::size_t channel = 0; channel < factors.size(); ++channel) {
    factors[channel] = std::pow(factors[channel] / importance[channel], 0.25F);
    if (!std::isfinite(factors[channel])) return {};
  }
  std::vector<float> sorted = factors;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  if (*median == 0) return {};
  for (float& factor : factors) factor = std::clamp(factor / *median, kLeast, kMost);
  return factors;
}

Absorbers::Absorbers(const Graph& graph) : readers_(graph) {
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) readers_[input].push_back(&node);
  }
  for (const Output& output : graph.outputs()) readers_[output.value].push_back(nullptr);
}

std::vector<Absorber> Absorbers::of(const Node& layer) const {
  std::vector<Absorber> found;
  return find(layer, layer.input(0), 0, found) ? found : std::vector<Absorber>();
}

/// Slices of other channels do not count.
bool Absorbers::is_read_only_by(const Node& reader, const Value* x) const {
  const auto own = channels_of(&reader);
  return std::ranges::count_if(readers_[x], [&](const Node* other) {
           const auto its = channels_of(other);
           return !own || !its || (its->first < own->second && own->first < its->second);
         }) == 1;
}

bool Absorbers::find(const Node& reader, const Value* x, std::int64_t first,
                     std::vector<Absorber>& found) const {
  if (x->producer == nullptr || !is_read_only_by(reader, x)) return false;
  const Node& node = *x->producer;
  const auto spans_the_channels = [&](std::size_t operand) {
    const Value* input = node.input(operand);
    return is_float(input->dtype()) && input->rank() > 0 &&
           input->shape().back() == x->shape().back();
  };
  const auto absorbs = [&](std::size_t operand) {
    if (!spans_the_channels(operand)) return false;
    if (!node.input(operand)->constant) return find(node, node.input(operand), first, found);
    found.push_back({&node, operand, first});
    return true;
  };
  const auto all_absorb = [&](std::size_t one, std::size_t other) {
    const std::size_t before = found.size();
    if (absorbs(one) && absorbs(other)) return true;
    found.resize(before);
    return false;
  };
  if (is_one_of<ops::Linear, ops::MatMul>(node)) {
    if (!passes::before_casts(node.input(1))->constant) return false;
    found.push_back({&node, 1, first});
    return true;
  }
  if (const auto channels = channels_of(&node)) {
    return find(node, node.input(0), first + channels->first, found);
  }
  if (is_one_of<ops::Reshape, ops::Cast>(node) || is<ops::Unary>(node, ops::UnaryKind::Relu)) {
    return absorbs(0);
  }
  if (is<ops::Binary>(node, BinaryKind::Mul)) return absorbs(1) || absorbs(0);
  if (is<ops::Binary>(node, BinaryKind::Add)) return all_absorb(0, 1);
  if (node.op.as<ops::LayerNorm>()) return all_absorb(1, 2);
  return node.op.as<ops::RmsNorm>() && absorbs(1);
}

}  // namespace offramp::precision

#include "backends/cuda/lower/gates.h"

#include <algorithm>
#include <set>

#include "backends/cuda/lower/operators.h"
#include "backends/cuda/lower/packed.h"
#include "ir/kinds.h"
#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/movement.h"

namespace offramp::cuda {
namespace {

/// A graph's output counts as a null reader.
using Readers = ValueTable<std::vector<const Node*>>;

Readers readers_in(const Graph& graph) {
  Readers readers(graph);
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) readers[input].push_back(&node);
  }
  for (const Output& output : graph.outputs()) readers[output.value].push_back(nullptr);
  return readers;
}

/// The value, and the nearest of those that are elementwise functions of it.
std::set<const Value*> followers(const Value* value, const Readers& readers) {
  constexpr std::size_t kEnough = 32;
  Values found = {value};
  for (std::size_t next = 0; next < std::min(found.size(), kEnough); ++next) {
    for (const Node* reader : readers[found[next]]) {
      if (reader != nullptr && reader->op.facts().is_elementwise) found.push_back(reader->output());
    }
  }
  return {found.begin(), found.end()};
}

bool meet(const Node& one, const Node& other, const Readers& readers) {
  const std::set<const Value*> first = followers(one.output(), readers);
  return std::ranges::any_of(followers(other.output(), readers),
                             [&](const Value* value) { return first.contains(value); });
}

/// Whether it takes half of the last axis, from `start` on, and all of the others.
bool takes_half(const Node* node, const Size& start, std::int64_t step) {
  const auto* op = node != nullptr ? node->op.as<ops::Slice>() : nullptr;
  if (op == nullptr) return false;
  Shape whole = op->shape;
  whole.back() = whole.back() * 2;
  Shape starts(whole.size(), 0);
  Shape steps(whole.size(), 1);
  starts.back() = start;
  steps.back() = step;
  return whole == node->input(0)->shape() && op->starts == starts && op->steps == steps;
}

/// The same rows, as the only reader of `x` reshapes them.
const Value* past_reshape(const Value* x, const Readers& readers) {
  const Node* reader = readers[x].size() == 1 ? readers[x][0] : nullptr;
  const auto* op = reader != nullptr ? reader->op.as<ops::Reshape>() : nullptr;
  const bool keeps_rows =
      op != nullptr && !op->shape.empty() && op->shape.back() == x->shape().back();
  return keeps_rows ? reader->output() : x;
}

/// What the only reader of `x` adds to each of its rows.
const Value* bias_of(const Value* x, const Readers& readers) {
  const Node* reader = readers[x].size() == 1 ? readers[x][0] : nullptr;
  const auto* op = reader != nullptr ? reader->op.as<ops::Binary>() : nullptr;
  if (op == nullptr || op->kind != ops::BinaryKind::Add) return nullptr;
  const Value* other = reader->input(reader->input(0) == x ? 1 : 0);
  const bool fits = reader->output()->type == x->type && other->shape().back() == x->shape().back();
  return fits ? other : nullptr;
}

}  // namespace

Gates::Gates(const Graph& region, const Target& target) {
  const Readers readers = readers_in(region);
  for (const Node& layer : region.nodes()) {
    if (!is_one_of<ops::Linear, ops::MatMul, ops::RoutedLinear>(layer)) continue;
    const Value* product = past_reshape(layer.output(), readers);
    const bool has_fixed_weights = layer.input(1)->constant || check_packed(layer, target);
    if (!is_half(product->dtype()) || !has_fixed_weights) continue;
    const Value* bias = bias_of(product, readers);
    std::vector<const Node*> slices = readers[bias ? readers[product][0]->output() : product];
    const std::int64_t half = product->shape().back().constant() / 2;
    if (slices.size() != 2 || half == 0) continue;
    if (takes_half(slices[1], 0, 1) || takes_half(slices[1], 0, 2)) std::swap(slices[0], slices[1]);
    const bool lie_apart = takes_half(slices[0], 0, 1) && takes_half(slices[1], half, 1);
    const bool alternate = takes_half(slices[0], 0, 2) && takes_half(slices[1], 1, 2);
    if (!(lie_apart || alternate) || !meet(*slices[0], *slices[1], readers)) continue;
    if (lie_apart) halves_[&layer] = half;
    for (const std::int64_t which : {0, 1}) slices_[slices[which]] = {product, bias, which};
  }
}

const Value* Gates::expand(Builder& b, const Node& slice, const Copies& copy_of) const {
  const auto& [product, bias, which] = slices_[&slice];
  if (product == nullptr) return nullptr;
  const Value* sums =
      b.apply(private_op(Alternate{{slice.output()->shape()}, which}), {copy_of(product)})[0];
  if (bias == nullptr) return sums;
  const auto& op = *slice.op.as<ops::Slice>();
  return b.add(sums, b.slice(copy_of(bias), bias->rank() - 1, op.starts.back(), op.shape.back(),
                             op.steps.back()));
}

const Value* interleaved(Builder& b, const Value* x, std::int64_t axis, std::int64_t half) {
  if (half == 0) return x;
  const std::span shape(x->shape());
  const Shape runs = {floor_div(product(shape.first(axis + 1)), 2 * half), 2, half,
                      product(shape.subspan(axis + 1))};
  return b.reshape(b.swap_axes(b.reshape(x, runs), 1, 2), x->shape());
}

}  // namespace offramp::cuda

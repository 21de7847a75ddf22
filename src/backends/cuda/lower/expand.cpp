#include <algorithm>
#include <unordered_map>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/lower/lower.h"
#include "backends/cuda/lower/packed.h"
#include "backends/cuda/lower/routing.h"
#include "backends/cuda/routines/routines.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"

namespace offramp::cuda {
namespace {

/// A kernel has room for only so many parameters.
constexpr std::int64_t kMaxParts = 32;

bool covers_the_image(const ops::Pool& op, const Value* x) {
  const Shape none(op.kernel.size(), 0);
  return op.pads_before == none && op.pads_after == none &&
         op.dilations == Dims(op.kernel.size(), 1) &&
         to_shape(op.kernel) == Shape(x->shape().begin() + 2, x->shape().end());
}

/// The kernels for convolutions want two spatial axes.
const Value* convolve_as_one_row(Builder& b, ops::Convolution op, Values operands) {
  op.strides.insert(op.strides.begin(), 1);
  op.dilations.insert(op.dilations.begin(), 1);
  op.pads_before.insert(op.pads_before.begin(), 0);
  op.pads_after.insert(op.pads_after.begin(), 0);
  for (const std::size_t index : {0, 1}) operands[index] = b.unsqueeze(operands[index], {2});
  return b.squeeze(b.call(op, operands), {2});
}

/// The end of a tensor joined to its start, as padding that wraps, which reads the tensor only
/// once.
const Value* as_rolled(Builder& b, const ops::Concat& op, const Values& parts) {
  if (parts.size() != 2) return nullptr;
  const auto* end = produced_by<ops::Slice>(parts[0]);
  const auto* start = produced_by<ops::Slice>(parts[1]);
  if (end == nullptr || start == nullptr) return nullptr;
  const Value* x = parts[0]->producer->input(0);
  const Shape none(x->rank(), 0);
  const Shape ones(x->rank(), 1);
  Shape cut = none;
  cut[op.axis] = start->shape[op.axis];
  Shape joined = end->shape;
  joined[op.axis] = joined[op.axis] + cut[op.axis];
  if (parts[1]->producer->input(0) != x || joined != x->shape() || start->starts != none ||
      end->starts != cut || start->steps != ones || end->steps != ones ||
      !joined[op.axis].is_constant()) {
    return nullptr;
  }
  Shape before = none;
  before[op.axis] = -cut[op.axis];
  return b.call(ops::Pad{before, cut, ops::PadMode::Wrap}, {x});
}

/// One block works through each row of a reduction, so a long row is first cut into equal parts.
const Value* reduced_in_parts(Builder& b, const ops::Reduce& op, const Value* x) {
  constexpr std::int64_t kLongRow = 1 << 17;
  const Shape extents = permuted(x->shape(), op.axes);
  if (!is_static(extents) || product(extents).constant() < kLongRow) return nullptr;
  if (op.kind == ops::ReduceKind::Mean && !is_float(x->dtype())) return nullptr;
  const std::int64_t axis = std::ranges::max(
      op.axes, {}, [&](std::int64_t other) { return x->shape()[other].constant(); });
  const std::int64_t extent = x->shape()[axis].constant();
  std::int64_t parts = 256;
  while (extent % parts != 0) --parts;
  if (parts == 1) return nullptr;

  Shape cut = x->shape();
  cut[axis] = extent / parts;
  cut.insert(cut.begin() + axis, parts);
  Axes within = op.axes;
  Shape result = x->shape();
  for (std::int64_t& reduced : within) {
    result[reduced] = 1;
    if (reduced >= axis) ++reduced;
  }
  const Value* partial = b.reduce(op.kind, b.reshape(b.widen(x), cut), within);
  return b.cast(b.reshape(b.reduce(op.kind, partial, {axis}), result), x->dtype());
}

class Expander {
 public:
  explicit Expander(const Target& target) : target_(target) {}

  std::optional<Values> operator()(Builder& b, const Node& node) {
    if (const auto* op = node.op.as<ops::Pool>()) {
      if (!covers_the_image(*op, node.input(0))) return std::nullopt;
      const bool is_max = op->kind == ops::PoolKind::Max;
      return Values{b.reduce(is_max ? ops::ReduceKind::Max : ops::ReduceKind::Mean, node.input(0),
                             axes_between(2, node.input(0)->rank()))};
    }
    if (const auto* op = node.op.as<ops::Convolution>(); op && op->strides.size() == 1) {
      return Values{convolve_as_one_row(b, *op, node.inputs)};
    }
    if (const auto* op = node.op.as<ops::Reduce>()) {
      if (const Value* total = reduced_in_parts(b, *op, node.input(0))) return Values{total};
    }
    if (const auto* op = node.op.as<ops::Concat>()) {
      if (const Value* rolled = as_rolled(b, *op, node.inputs)) return Values{rolled};
    }
    if (node.op.as<ops::Concat>() && std::ssize(node.inputs) > kMaxParts) {
      const auto middle = node.inputs.begin() + std::ssize(node.inputs) / 2;
      return b.apply(node.op, {b.apply(node.op, {node.inputs.begin(), middle})[0],
                               b.apply(node.op, {middle, node.inputs.end()})[0]});
    }
    if (const auto* op = node.op.as<ops::Binary>();
        op && op->kind == ops::BinaryKind::Div && normalizes_) {
      return Values{b.mul(node.input(0), b.unary(ops::UnaryKind::Reciprocal, node.input(1)))};
    }
    if (!node.op.is_composite() || node.op.as<ops::Gelu>() || has_routine(node.op) ||
        has_routed_kernel(node) || has_attention_kernel(node, target_)) {
      return std::nullopt;
    }
    if (const auto* op = node.op.as<ops::Attention>();
        op && node.input(0)->dtype() == DType::Float16 &&
        ops::Attention::suits_fused_kernels(node.inputs)) {
      return Values{op->decompose_with_wide_scores(b, node.inputs)};
    }
    const bool outer =
        std::exchange(normalizes_, node.op.as<ops::LayerNorm>() || node.op.as<ops::RmsNorm>() ||
                                       node.op.as<ops::Softmax>());
    Values results = node.op.decompose(b, node.inputs);
    normalizes_ = outer;
    return results;
  }

 private:
  Target target_;
  bool normalizes_ = false;  // If so, a whole row has one divisor, which is inverted once.
};

}  // namespace

Lowered expand(const Graph& region, const Target& target) {
  Lowered expanded = {Graph(region.symbols())};
  Graph& graph = expanded.graph;
  std::unordered_map<const Value*, const Value*> copies;
  const auto copy_of = [&](const Value* value) {
    const Value*& copy = copies[value];
    if (copy != nullptr) return copy;
    copy = graph.add_constant(value->constant.value());
    expanded.originals[copy] = value;
    return copy;
  };
  for (const Value* input : region.inputs())
    copies[input] = graph.add_input(input->name, input->type);

  const Gates gates(region, target);
  const PackedLayers packed(region, target, gates);
  Expander expander(target);
  Builder builder(graph, std::ref(expander));
  for (const Node& original : region.nodes()) {
    Node node = {original.op, {}, original.bodies, original.source};
    std::ranges::transform(original.inputs, std::back_inserter(node.inputs), copy_of);
    builder.set_source(node.source);
    if (const Value* weights = packed.weights_of(builder, original, copy_of)) {
      node.inputs[1] = weights;
    } else if (const std::int64_t half = gates.half_of(original)) {
      const std::int64_t axis = node.input(1)->rank() - (node.op.as<ops::MatMul>() ? 1 : 2);
      node.inputs[1] = interleaved(builder, node.input(1), axis, half);
    }
    const Value* result = gates.expand(builder, original, copy_of);
    if (result == nullptr) result = packed.expand_gather(builder, original, copy_of);
    if (result == nullptr) result = expand_quantized(builder, original, copy_of, target);
    std::optional<Values> results =
        result ? Values{result} : expand_top_of_row(builder, original, copy_of);
    if (!results) results = expander(builder, node);
    if (!results) results = graph.add_node(std::move(node), types_of(original.outputs)).outputs;
    for (std::size_t index = 0; index < results->size(); ++index) {
      copies[original.output(index)] = (*results)[index];
    }
  }
  for (const auto& [name, value] : region.outputs()) graph.add_output(name, copy_of(value));
  return expanded;
}

}  // namespace offramp::cuda

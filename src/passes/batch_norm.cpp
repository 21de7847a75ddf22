#include "fold/constants.h"
#include "fold/meter.h"
#include "ir/extract.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/selection.h"

namespace offramp::passes {
namespace {

bool are_constants_after_first(const Values& inputs) {
  return std::all_of(inputs.begin() + 1, inputs.end(),
                     [](const Value* input) { return input->constant.has_value(); });
}

const Value* scaled_filters(Builder& b, const Op& op, const Value* weights, const Value* factor) {
  const auto* transposed = op.as<ops::Deconvolution>();
  if (transposed == nullptr) return b.mul(weights, b.along_axis(factor, 0, weights->rank()));
  const Shape& shape = weights->shape();
  const std::int64_t groups = transposed->groups;
  const Size taps = product(std::span(shape).subspan(2));
  const Value* grouped = b.reshape(weights, {groups, floor_div(shape[0], groups), shape[1], taps});
  return b.reshape(b.mul(grouped, b.reshape(factor, {groups, 1, shape[1], 1})), shape);
}

bool is_convolved(const Value* x) {
  return produced_by<ops::Convolution>(x) || produced_by<ops::Deconvolution>(x);
}

/// The new weights are built from operators and folded, so they keep their origins.
Values scaled_convolution(Graph& graph, const Node& convolution, const Node& norm) {
  Builder b(graph, fold_constants);
  b.set_source(convolution.source);
  const DType dtype = convolution.input(1)->dtype();
  const Value* weights = b.widen(convolution.input(1));
  const DType wide = weights->dtype();

  const Value* factor = norm.op.as<ops::BatchNorm>()->factor(b, norm.inputs, wide);
  const Value* bias =
      convolution.inputs.size() == 3 ? b.cast(convolution.input(2), wide) : b.scalar(0, wide);
  const Value* centred = b.sub(bias, b.cast(norm.input(3), wide));
  bias = b.add(b.mul(centred, factor), b.cast(norm.input(2), wide));
  weights = scaled_filters(b, convolution.op, weights, factor);
  return b.apply(convolution.op,
                 {convolution.input(0), b.cast(weights, dtype), b.cast(bias, dtype)});
}

Rule fold_into_convolution(const Graph& graph, const Options& options) {
  return [&options, uses = count_uses(graph)](Builder& builder, const Node& node,
                                              const Node& original) -> std::optional<Values> {
    if (!node.op.as<ops::BatchNorm>() || !is_convolved(node.input(0))) {
      return std::nullopt;
    }
    const Node& convolution = *node.input(0)->producer;
    if (uses[original.input(0)] > 1 || !are_constants_after_first(node.inputs) ||
        !are_constants_after_first(convolution.inputs) || !can_absorb(convolution, node, options) ||
        FoldingMeter::defers()) {
      return std::nullopt;
    }
    return scaled_convolution(builder.graph(), convolution, node);
  };
}

}  // namespace

Graph fold_batch_norm(const Graph& graph, const Options& options) {
  return rewrite(graph,
                 Rewrite{[&](const Graph& old) { return fold_into_convolution(old, options); }});
}

}  // namespace offramp::passes

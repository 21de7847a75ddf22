#include "fold/meter.h"
#include "ops/normalization.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/replace.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

bool has_constant_parameters(const Value* x) {
  const Values& inputs = x->producer->inputs;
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

struct NormOfConvolution : Replacement {
  Pattern pattern() const {
    const Pattern convolved = op<ops::Convolution>() || op<ops::Deconvolution>();
    const Pattern fixed = where(has_constant_parameters);
    return op<ops::BatchNorm>(convolved && fixed && unshared()) && fixed;
  }

  const Value* replace(Builder& b, const Value* matched) const {
    if (FoldingMeter::defers()) return nullptr;
    const Node& norm = *matched->producer;
    const Node& convolution = *norm.input(0)->producer;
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
    return b
        .apply(convolution.op, {convolution.input(0), b.cast(weights, dtype), b.cast(bias, dtype)})
        .at(0);
  }
};

}  // namespace

Graph fold_batch_norm(const Graph& graph, const Options& options) {
  return replace_matches<NormOfConvolution>(graph, options);
}

}  // namespace offramp::passes

#include "ops/normalization.h"

#include "import/onnx/importers.h"

namespace offramp::onnx {
namespace {

using ops::ReduceKind;

const Value* batch_norm(Builder& b, Site& node) {
  node.ignore("momentum");
  require(!node.flag("training_mode"), "training mode is not supported");
  require(node.flag("spatial", true), "statistics for each position are not supported");
  return b.call(ops::BatchNorm{node.real("epsilon", 1e-5)}, node.inputs());
}

Values layer_norm(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Axes axes = axes_between(to_axis(node.integer("axis", -1), x->rank()), x->rank());
  const double epsilon = node.real("epsilon", 1e-5);
  const DType statistics_type = to_dtype(node.integer("stash_type", 1));
  const Value* scale = b.with_rank(node.input(1), x->rank());
  const Value* bias = node.optional_input(2);
  bias = bias != nullptr ? b.with_rank(bias, x->rank()) : b.full(scale->shape(), 0, x->dtype());
  const Value* y = b.call(ops::LayerNorm{axes, epsilon}, {x, scale, bias});
  if (node.output_count() == 1) return {y};

  const Value* mean = b.reduce(ReduceKind::Mean, b.widen(x), axes);
  const Value* centred = b.sub(b.widen(x), mean);
  const Value* variance = b.reduce(ReduceKind::Mean, b.mul(centred, centred), axes);
  const Value* inverse = b.div(1, b.unary(ops::UnaryKind::Sqrt, b.add(variance, epsilon)));
  return {y, b.cast(mean, statistics_type), b.cast(inverse, statistics_type)};
}

}  // namespace

void add_normalization(Importers& table) {
  table.add("BatchNormalization", batch_norm);
  table.add("LayerNormalization", layer_norm);
}

}  // namespace offramp::onnx

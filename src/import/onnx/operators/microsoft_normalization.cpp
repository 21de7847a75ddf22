#include "import/onnx/operators/microsoft.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/normalization.h"

namespace offramp::onnx {
namespace {

/// Over the last axis. The bias may be null.
const Value* layer_norm(Builder& b, Site& node, const Value* x, const Value* scale,
                        const Value* bias) {
  if (bias == nullptr) bias = b.full(scale->shape(), 0, scale->dtype());
  const ops::LayerNorm op = {{to_axis(-1, x->rank())}, node.real("epsilon", 1e-12)};
  return b.call(op, {x, b.with_rank(scale, x->rank()), b.with_rank(bias, x->rank())});
}

Values embed_layer_norm(Builder& b, Site& node) {
  node.ignore("mask_index_type");
  const Value* words = node.input(0);
  require(words->rank() == 2, "the ids must be [batch, tokens], but are {}", words->type);
  const auto look_up = [&](std::size_t table, const Value* ids) {
    return b.call(ops::Gather{.wraps = false}, {node.input(table), ids});
  };
  const Value* positions = node.optional_input(8);
  const Value* places = positions != nullptr ? look_up(3, positions)
                                             : b.slice(node.input(3), 0, 0, words->shape()[1]);
  const Value* sum = b.add(look_up(2, words), places);
  if (const Value* segments = node.optional_input(1)) sum = b.add(sum, look_up(4, segments));

  const Shape batch = {words->shape()[0]};
  const Value* lengths = b.full(batch, 0, DType::Int32);
  if (const Value* mask = node.optional_input(7)) {
    const Value* ones = b.cast(b.equal(mask, 1), DType::Int32);
    lengths = b.reshape(b.reduce(ops::ReduceKind::Sum, ones, {1}), batch);
  }
  return {layer_norm(b, node, sum, node.input(5), node.optional_input(6)), lengths, sum};
}

// The second and third results of these two are statistics that only training fills.

Values skip_layer_norm(Builder& b, Site& node) {
  const Value* sum = b.add(plus_optional(b, node.input(0), node.optional_input(4)), node.input(1));
  return {layer_norm(b, node, sum, node.input(2), node.optional_input(3)), nullptr, nullptr, sum};
}

Values skip_rms_norm(Builder& b, Site& node) {
  const Value* sum = b.add(plus_optional(b, node.input(0), node.optional_input(3)), node.input(1));
  const ops::RmsNorm op = {{to_axis(-1, sum->rank())}, node.real("epsilon", 1e-12)};
  return {b.call(op, {sum, b.with_rank(node.input(2), sum->rank())}), nullptr, nullptr, sum};
}

/// Serves SkipGroupNorm too, which adds two more operands first and also gives that sum.
Values group_norm(Builder& b, Site& node) {
  const Value* sum = node.input(0);
  require(sum->rank() == 4, "the input must have rank 4, but is {}", sum->type);
  const bool channels_last = node.flag("channels_last", true);
  if (const Value* skip = node.optional_input(3)) {
    if (skip->rank() == 2) skip = b.unsqueeze(skip, channels_last ? Axes{1, 2} : Axes{2, 3});
    sum = b.add(sum, skip);
  }
  if (const Value* bias = node.optional_input(4)) {
    sum = b.add(sum, b.along_axis(bias, channels_last ? 3 : 1, 4));
  }
  // The scale and the bias are in float32 even beside float16 data.
  const Value* x = channels_last ? b.transpose(sum, {0, 3, 1, 2}) : sum;
  const Value* y =
      ops::group_norm(b, b.widen(x), node.get<std::int64_t>("groups"), b.widen(node.input(1)),
                      b.widen(node.input(2)), node.real("epsilon", 1e-5));
  const auto activation = node.get<std::int64_t>("activation");
  require(activation == 0 || activation == 1, "there is no activation {}", activation);
  y = b.cast(activation == 1 ? ops::swish(b, y) : y, sum->dtype());
  return {channels_last ? b.transpose(y, {0, 2, 3, 1}) : y, sum};
}

}  // namespace

void add_microsoft_normalization(Importers& table) {
  table.add("com.microsoft.EmbedLayerNormalization", embed_layer_norm);
  table.add("com.microsoft.GroupNorm", group_norm);
  table.add("com.microsoft.SkipGroupNorm", group_norm);
  table.add("com.microsoft.SkipLayerNormalization", skip_layer_norm);
  table.add("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm);
}

}  // namespace offramp::onnx

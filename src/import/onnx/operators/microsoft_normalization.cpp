#include "import/onnx/operators/microsoft.h"
#include "import/onnx/operators/quantization.h"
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

/// `weights` gives the table, the scale or the bias that an operand stands for.
Values embed_and_norm(Builder& b, Site& node, const Value* positions,
                      const std::function<const Value*(std::size_t)>& weights) {
  node.ignore("mask_index_type");
  const Value* words = node.input(0);
  require(words->rank() == 2, "the ids must be [batch, tokens], but are {}", words->type);
  const auto look_up = [&](std::size_t table, const Value* ids) {
    return b.call(ops::Gather{.wraps = false}, {weights(table), ids});
  };
  const Value* places =
      positions != nullptr ? look_up(3, positions) : b.slice(weights(3), 0, 0, words->shape()[1]);
  const Value* sum = b.add(look_up(2, words), places);
  if (const Value* segments = node.optional_input(1)) sum = b.add(sum, look_up(4, segments));

  const Shape batch = {words->shape()[0]};
  const Value* lengths = b.full(batch, 0, DType::Int32);
  if (const Value* mask = node.optional_input(7)) {
    const Value* ones = b.cast(b.equal(mask, 1), DType::Int32);
    lengths = b.reshape(b.reduce(ops::ReduceKind::Sum, ones, {1}), batch);
  }
  const Value* bias = node.optional_input(6) != nullptr ? weights(6) : nullptr;
  return {layer_norm(b, node, sum, weights(5), bias), lengths, sum};
}

Values embed_layer_norm(Builder& b, Site& node) {
  return embed_and_norm(b, node, node.optional_input(8),
                        [&](std::size_t operand) { return node.input(operand); });
}

Values quantized_embed_layer_norm(Builder& b, Site& node) {
  return embed_and_norm(b, node, nullptr, [&](std::size_t operand) {
    return dequantized(b, node.input(operand), node.input(operand + 6), node.input(operand + 11));
  });
}

/// The results of a norm with a skip: its own, its rows' means and inverse deviations, and `sum`.
Values with_statistics(Builder& b, Site& node, const Value* y, const Value* sum, bool is_centred) {
  if (!node.wants_output(1) && !node.wants_output(2)) return {y, nullptr, nullptr, sum};
  const auto mean_of = [&](const Value* x) {
    return b.reduce(ops::ReduceKind::Mean, x, {x->rank() - 1});
  };
  const Value* x = b.cast(sum, DType::Float32);
  const Value* mean = is_centred ? mean_of(x) : b.full(mean_of(x)->shape(), 0, DType::Float32);
  const Value* deviations = b.sub(x, mean);
  const Value* variance =
      b.add(mean_of(b.mul(deviations, deviations)), node.real("epsilon", 1e-12));
  return {y, mean, b.div(1, b.unary(ops::UnaryKind::Sqrt, variance)), sum};
}

Values skip_layer_norm(Builder& b, Site& node) {
  const Value* sum = b.add(plus_optional(b, node.input(0), node.optional_input(4)), node.input(1));
  const Value* y = layer_norm(b, node, sum, node.input(2), node.optional_input(3));
  return with_statistics(b, node, y, sum, /*is_centred=*/true);
}

Values skip_rms_norm(Builder& b, Site& node) {
  const Value* sum = b.add(plus_optional(b, node.input(0), node.optional_input(3)), node.input(1));
  const ops::RmsNorm op = {{to_axis(-1, sum->rank())}, node.real("epsilon", 1e-12)};
  const Value* y = b.call(op, {sum, b.with_rank(node.input(2), sum->rank())});
  return with_statistics(b, node, y, sum, /*is_centred=*/false);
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
  table.add("com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm);
  table.add("com.microsoft.SkipGroupNorm", group_norm);
  table.add("com.microsoft.SkipLayerNormalization", skip_layer_norm);
  table.add("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm);
}

}  // namespace offramp::onnx

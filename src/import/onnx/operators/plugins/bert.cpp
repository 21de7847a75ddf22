// TensorRT's plugins for BERT, in the versions for padded batches. Their activations are
// [tokens, batch, features, 1, 1].

#include "import/onnx/operators/plugins/plugins.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/normalization.h"

namespace offramp::onnx {
namespace {

// The plugins have no attribute for it. This is BERT's.
constexpr double kEpsilon = 1e-12;

/// An operand as [tokens, batch, features].
const Value* features_of(Builder& b, Site& node, std::size_t index) {
  require(Fields(node).integer("type_id", 0) <= 1, "its int8 form is not supported");
  const Shape& shape = input_of_rank(node, index, 5, "an activation")->shape();
  return b.reshape(node.input(index), {shape[0], shape[1], shape[2]});
}

const Value* as_activation(Builder& b, const Value* x) { return b.unsqueeze(x, {3, 4}); }

const Value* with_bias(Builder& b, Site& node, const Value* x) {
  return node.has("bias") ? b.add(x, Fields(node).weights(b, "bias", x->dtype())) : x;
}

const Value* normalized(Builder& b, Site& node, const Value* x, const std::string& prefix) {
  const auto weights = [&](const char* name) {
    return b.with_rank(Fields(node).weights(b, prefix + name, x->dtype()), 3);
  };
  return b.call(ops::LayerNorm{{2}, kEpsilon}, {x, weights("gamma"), weights("beta")});
}

const Value* skip_layer_norm(Builder& b, Site& node) {
  node.ignore("ld");
  const Value* sum = b.add(features_of(b, node, 0), features_of(b, node, 1));
  return as_activation(b, normalized(b, node, with_bias(b, node, sum), ""));
}

const Value* gelu(Builder& b, Site& node) {
  node.ignore("type_id");
  if (!node.has("bias")) return b.call(ops::Gelu{.tanh = true}, {node.input(0)});
  const Value* x = with_bias(b, node, features_of(b, node, 0));
  return as_activation(b, b.call(ops::Gelu{.tanh = true}, {x}));
}

const Value* fully_connected(Builder& b, Site& node) {
  Fields fields(node);
  const Value* x = features_of(b, node, 0);
  const Value* weights = fields.weights(b, "W", x->dtype());
  return as_activation(
      b, b.matmul(x, b.reshape(weights, {x->shape()[2], fields.integer("out_dims")})));
}

/// (tokens, segments, mask), each [tokens, batch]. The second result is each sequence's length.
Values embedding_layer_norm(Builder& b, Site& node) {
  const std::string prefix = "bert_embeddings_";
  Fields fields(node);
  for (const char* name : {"full_mask", "mha_type_id"}) node.ignore(name);
  const Size features = fields.weights(b, prefix + "layernorm_beta", DType::Float32)->shape()[0];
  require(features != 0, "it has no features");
  const auto embedded = [&](const char* name, const Value* ids) {
    const Value* all = fields.weights(b, prefix + name, DType::Float32);
    const Value* table = b.reshape(all, {floor_div(all->shape()[0], features), features});
    return b.call(ops::Gather{.wraps = false}, {table, ids});
  };
  const Value* tokens = input_of_rank(node, 0, 2, "the tokens");
  const Value* positions = b.along_axis(b.iota(tokens->shape()[0]), 0, 2);
  const Value* sum = b.add(
      b.add(embedded("word_embeddings", tokens), embedded("token_type_embeddings", node.input(1))),
      embedded("position_embeddings", positions));
  const Value* y = b.cast(normalized(b, node, sum, prefix + "layernorm_"),
                          fields.flag("output_fp16") ? DType::Float16 : DType::Float32);
  const Value* ends = b.select(b.equal(node.input(2), 0), positions, b.size(tokens->shape()[0]));
  const Value* lengths = b.swap_axes(b.reduce(ops::ReduceKind::Min, ends, {0}), 0, 1);
  return {as_activation(b, y), b.cast(lengths, DType::Int32)};
}

/// The features are the query, the key and the value of one head after another.
const Value* qkv_to_context(Builder& b, Site& node) {
  Fields fields(node);
  node.ignore("dq_probs");
  const Value* x = features_of(b, node, 0);
  const Size tokens = x->shape()[0];
  const Size batch = x->shape()[1];
  const std::int64_t hidden = fields.integer("hidden_size");
  const std::int64_t heads = fields.integer("num_heads");
  require(heads > 0, "the number of heads cannot be {}", heads);
  const Value* parts =
      b.transpose(b.reshape(x, {tokens, batch, heads, 3, hidden / heads}), {3, 1, 2, 0, 4});
  const auto part = [&](int index) { return b.squeeze(b.slice(parts, 0, index, 1), {0}); };
  const Value* mask = fields.flag("has_mask")
                          ? ops::length_mask(b, b.reshape(node.input(1), {batch}), tokens)
                          : nullptr;
  ops::Attention op;
  const Values operands =
      ops::attention_operands(b, op, std::nullopt, {part(0), part(1), part(2)}, mask);
  return as_activation(b, b.swap_axes(ops::merge_heads(b, b.call(op, operands)), 0, 1));
}

}  // namespace

void add_bert_plugins(Plugins& plugins) {
  plugins.add(kTensorRT, "CustomEmbLayerNormPluginDynamic", embedding_layer_norm, {"1", "6"});
  plugins.add(kTensorRT, "CustomFCPluginDynamic", fully_connected);
  plugins.add(kTensorRT, "CustomGeluPluginDynamic", gelu);
  plugins.add(kTensorRT, "CustomQKVToContextPluginDynamic", qkv_to_context, {"1", "4"});
  plugins.add(kTensorRT, "CustomSkipLayerNormPluginDynamic", skip_layer_norm, {"1", "5"});
}

}  // namespace offramp::onnx

#include "import/onnx/operators/attention.h"

#include <array>

#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/casts.h"
#include "ops/indexing.h"

namespace offramp::onnx {
namespace {

constexpr std::int64_t kUnbounded = ops::Attention::kUnbounded;

/// One of the first three inputs as [batch, heads, tokens, depth].
const Value* by_head(Builder& b, Site& node, std::size_t index, const std::string& attribute) {
  const Value* x = node.input(index);
  require(x->rank() == node.input(0)->rank() && (x->rank() == 3 || x->rank() == 4),
          "the queries, keys and values must all have rank 3 or all 4, but one is {}", x->type);
  if (x->rank() == 3) return ops::split_heads(b, x, node.get<std::int64_t>(attribute));
  if (const auto heads = node.find<std::int64_t>(attribute)) {
    b.symbols().unify(x->shape()[1], *heads, "the heads of an input and " + attribute);
  }
  return x;
}

std::int64_t window_reach(Site& node, const std::string& attribute) {
  const std::int64_t reach = node.integer(attribute, kUnbounded);
  require(reach >= kUnbounded, "{} cannot be {}", attribute, reach);
  return reach < kMaxExtent ? reach : kUnbounded;
}

const Value* given_mask(Builder& b, Site& node, const Size& keys, DType dtype) {
  const Value* mask = node.optional_input(3);
  if (mask == nullptr) return nullptr;
  if (mask->dtype() != DType::Bool) mask = b.cast(mask, dtype);
  // Short masks came with opset 24, and since then an extent of 1 is short instead of stretching.
  return node.opset() < 24 ? mask : ops::extend_mask(b, mask, keys);
}

/// For a cache of which each sample fills its own `lengths`, and ends with the queries.
const Value* cache_ranges(Builder& b, ops::Attention& op, const Value* lengths,
                          const Size& queries) {
  require(lengths->rank() == 1, "nonpad_kv_seqlen must be a vector, but is {}", lengths->type);
  lengths = b.unsqueeze(b.cast(lengths, DType::Int64), {1});
  return op.take_ranges(b, b.add(b.sub(lengths, b.size(queries)), b.iota(queries)), lengths);
}

std::optional<DType> softmax_precision(Site& node) {
  const auto code = node.find<std::int64_t>("softmax_precision");
  if (!code) return std::nullopt;
  const DType dtype = to_dtype(*code);
  require(is_float(dtype) && bit_width(dtype) >= 16, "a softmax cannot be in {}", dtype);
  return dtype;
}

/// The result, and the scores after the step that the node asks to see.
std::array<const Value*, 2> attend(Builder& b, Site& node, const ops::Attention& op,
                                   const Values& operands) {
  const Value* result = b.call(op, operands);
  const DType dtype = result->dtype();
  const DType precision = softmax_precision(node).value_or(dtype);
  const std::int64_t step = node.integer("qk_matmul_output_mode", 0);
  require(step >= 0 && step <= 3, "qk_matmul_output_mode cannot be {}", step);
  // The composite's softmax is in float32 at least already.
  const bool is_usual =
      precision == dtype || (precision == DType::Float32 && bit_width(dtype) < 32);
  if (is_usual && !node.wants_output(3)) return {result, nullptr};

  const ops::Attention::Scores scores = op.scores(b, operands);
  const Value* softmax = b.call(ops::Softmax{3}, {b.cast(scores.masked, precision)});
  const Value* weights = ops::zero_blind_rows(b, b.cast(softmax, dtype), scores.mask);
  if (!is_usual) result = b.matmul(weights, ops::repeat_heads(b, operands[2], result->shape()[1]));
  return {result, std::array{scores.scaled, scores.capped, scores.masked, weights}[step]};
}

Values attention(Builder& b, Site& node) {
  const Value* query = by_head(b, node, 0, "q_num_heads");
  const Value* key = by_head(b, node, 1, "kv_num_heads");
  const Value* value = by_head(b, node, 2, "kv_num_heads");
  ops::Attention op = {.softcap = node.real("softcap", 0),
                       .look_back = window_reach(node, "left_window_size"),
                       .look_ahead = window_reach(node, "right_window_size")};
  if (node.flag("is_causal")) op.look_ahead = 0;

  const Value* lengths = node.optional_input(6);
  if (node.optional_input(4) != nullptr || node.optional_input(5) != nullptr) {
    require(lengths == nullptr, "nonpad_kv_seqlen cannot be combined with past keys and values");
    key = b.concat({node.input(4), key}, 2);
    value = b.concat({node.input(5), value}, 2);
    op.offset = node.input(4)->shape()[2];
  }
  const Size& keys = key->shape()[2];
  require(is_float(query->dtype()) && is_float(value->dtype()),
          "it needs floats, but has {} and {}", query->dtype(), value->dtype());
  const DType dtype = ops::wider_float(query->dtype(), value->dtype());
  require(key->dtype() == query->dtype(), "the keys {} and the queries {} differ in type",
          key->type, query->type);
  Values operands =
      ops::attention_operands(b, op, node.find<double>("scale"),
                              {b.cast(query, dtype), b.cast(key, dtype), b.cast(value, dtype)},
                              given_mask(b, node, keys, dtype));
  if (lengths != nullptr) {
    ops::Attention::Extras extras = op.extras(operands);
    extras.ranges = cache_ranges(b, op, lengths, query->shape()[2]);
    operands = op.with_extras(operands, extras);
  }
  auto [result, scores] = attend(b, node, op, operands);
  if (node.input(0)->rank() == 3) result = ops::merge_heads(b, result);
  if (scores != nullptr) scores = b.cast(scores, query->dtype());
  return {b.cast(result, query->dtype()), key, value, scores};
}

const Value* modified(Builder& b, Site& node, const std::string& graph, const Value* x) {
  if (!node.has(graph)) return x;
  const Values results = node.inline_graph(b, graph, {x});
  require(results.size() == 1 && results[0]->dtype() == x->dtype() && results[0]->rank() == 4,
          "{} must give one {}, but gives {}", graph, x->type, types_of(results));
  for (std::size_t axis = 0; axis < 4; ++axis) {
    b.symbols().unify(results[0]->shape()[axis], x->shape()[axis], "the extents around " + graph);
  }
  return results[0];
}

const Value* flex_attention(Builder& b, Site& node) {
  ops::Attention op;
  const Values operands = ops::attention_operands(
      b, op, node.find<double>("scale"), {node.input(0), node.input(1), node.input(2)}, nullptr);
  const Value* plain = b.call(op, operands);
  const std::optional<DType> precision = softmax_precision(node);
  if (!precision && !node.has("score_mod") && !node.has("prob_mod")) return plain;

  const Value* scores = op.scores(b, operands).scaled;
  scores = modified(b, node, "score_mod", precision ? b.cast(scores, *precision) : b.widen(scores));
  const Value* weights = modified(b, node, "prob_mod", b.call(ops::Softmax{3}, {scores}));
  const Value* values = ops::repeat_heads(b, operands[2], plain->shape()[1]);
  return b.cast(b.matmul(weights, b.cast(values, weights->dtype())), plain->dtype());
}

const Value* rotary_embedding(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const bool heads_first = x->rank() == 4;
  const std::int64_t heads = node.integer("num_heads", 0);
  const Value* unfolded = heads_first ? x : ops::unfold_heads(b, x, heads);
  const std::int64_t given_width = node.integer("rotary_embedding_dim", 0);
  const Size width = given_width != 0 ? given_width : unfolded->shape()[3];

  const Value* positions = node.optional_input(3);
  const auto per_token = [&](const Value* table) {
    if (positions != nullptr) table = b.call(ops::Gather{.wraps = false}, {table, positions});
    require(table->rank() == 3, "the angles must be [batch, tokens, pairs], but are {}",
            table->type);
    b.symbols().unify(table->shape()[2] * 2, width, "two for each angle and the features to turn");
    return b.unsqueeze(table, {heads_first ? 1 : 2});
  };
  const Values operands = {unfolded, per_token(node.input(1)), per_token(node.input(2))};
  return b.reshape(b.call(ops::RotaryEmbedding{node.flag("interleaved")}, operands), x->shape());
}

}  // namespace

void add_attention(Importers& table) {
  table.add("Attention", attention);
  table.add("RotaryEmbedding", rotary_embedding);
  table.add("ai.onnx.preview.FlexAttention", flex_attention);
  add_linear_attention(table);
}

}  // namespace offramp::onnx

#include <cmath>

#include "import/onnx/operators/microsoft.h"
#include "ops/attention.h"
#include "ops/indexing.h"

namespace offramp::onnx {
namespace {

/// Which keys each query sees, from a mask of ones and zeros or from the bounds of the padding.
const Value* unpadded_keys(Builder& b, const Value* mask, const Size& batch, const Size& keys) {
  require(is_integer(mask->dtype()) && mask->rank() >= 1 && mask->rank() <= 3,
          "the padding mask must hold integers on one to three axes, but is {}", mask->type);
  if (mask->rank() > 1) return b.unsqueeze(b.less(0, mask), axes_between(1, 5 - mask->rank()));
  if (!b.symbols().known_equal(mask->shape()[0], batch * 2)) {
    b.symbols().unify(mask->shape()[0], batch, "the number of key lengths and the batch size");
    return ops::length_mask(b, mask, keys);
  }
  const Value* before_end = ops::length_mask(b, b.slice(mask, 0, 0, batch), keys);
  const Value* before_start = ops::length_mask(b, b.slice(mask, 0, batch, batch), keys);
  return ops::restrict_mask(b, before_end, b.unary(ops::UnaryKind::Not, before_start));
}

/// Padding lowers a score by a finite amount, so a sample that is all padding still has a result.
const Value* padding_bias(Builder& b, const Value* unpadded, double amount, DType dtype) {
  if (dtype != DType::Float32) amount = std::max(amount, dtype == DType::Float16 ? -6e4 : -3e38);
  return b.select(unpadded, b.scalar(0, dtype), amount);
}

/// What Attention and MultiHeadAttention share, once their operands are split by head.
struct Attending {
  const Value* query = nullptr;
  const Value* key = nullptr;
  const Value* value = nullptr;
  Size past_length = 0;

  void prepend(Builder& b, const Value* past_key, const Value* past_value) {
    key = b.concat({past_key, key}, 2);
    value = b.concat({past_value, value}, 2);
    past_length = past_key->shape()[2];
  }

  const Value* result(Builder& b, Site& node, const Value* padding, const Value* bias) const {
    const Size& keys = key->shape()[2];
    const double amount = node.real("mask_filter_value", -10000);
    ops::Attention op = {.finite_mask = bias == nullptr && std::isfinite(amount)};
    if (node.flag("unidirectional")) {
      // ONNX Runtime's own kernels disagree on where the diagonal lies otherwise.
      b.symbols().unify(past_length + query->shape()[2], keys, "the counts of causal keys");
      op.offset = past_length;
      op.look_ahead = 0;
    }
    if (padding != nullptr) {
      const Value* unpadded = unpadded_keys(b, padding, query->shape()[0], keys);
      bias = plus_optional(b, padding_bias(b, unpadded, amount, query->dtype()), bias);
    }
    const Values operands =
        ops::attention_operands(b, op, attention_scale(node), {query, key, value}, bias);
    return ops::merge_heads(b, b.call(op, operands));
  }
};

const Value* take(Builder& b, const Value* x, std::int64_t axis, std::int64_t index) {
  return b.squeeze(b.slice(x, axis, index, 1), {axis});
}

/// What Attention and QAttention do once one product has made their queries, keys and values.
Values attend(Builder& b, Site& node, const Value* packed, const Value* padding, const Value* past,
              const Value* bias) {
  require(!node.flag("do_rotary"), "do_rotary is not supported");
  require(!node.flag("past_present_share_buffer"), "past_present_share_buffer is not supported");
  node.ignore("rotary_embedding_dim");
  require(packed->rank() == 3, "the input must be [batch, tokens, features]");
  const Size& columns = packed->shape()[2];
  const auto given_widths = node.find<Dims>("qkv_hidden_sizes");
  const Shape widths = given_widths ? to_shape(*given_widths) : Shape(3, floor_div(columns, 3));
  require(widths.size() == 3, "qkv_hidden_sizes must hold three sizes, but is {}", widths);
  b.symbols().unify(widths[0] + widths[1] + widths[2], columns,
                    "the three hidden sizes together and the columns of the weights");

  const auto heads = node.get<std::int64_t>("num_heads");
  const auto part = [&](const Size& start, const Size& width) {
    return ops::split_heads(b, b.slice(packed, 2, start, width), heads);
  };
  Attending parts = {part(0, widths[0]), part(widths[0], widths[1]),
                     part(widths[0] + widths[1], widths[2])};
  if (past != nullptr) {
    require(past->rank() == 5 && past->shape()[0] == 2,
            "the past must be [2, batch, heads, tokens, depth], but is {}", past->type);
    parts.prepend(b, take(b, past, 0, 0), take(b, past, 0, 1));
  }
  const Value* result = parts.result(b, node, padding, bias);
  if (!node.wants_output(1)) return {result};
  return {result, b.concat({b.unsqueeze(parts.key, {0}), b.unsqueeze(parts.value, {0})}, 0)};
}

const Value* matrix_of(const Site& node) {
  const Value* weights = node.input(1);
  require(weights->rank() == 2, "the weights must be a matrix, but are {}", weights->type);
  return weights;
}

Values attention(Builder& b, Site& node) {
  const Value* packed =
      plus_optional(b, b.matmul(node.input(0), matrix_of(node)), node.optional_input(2));
  return attend(b, node, packed, node.optional_input(3), node.optional_input(4),
                node.optional_input(5));
}

Values quantized_attention(Builder& b, Site& node) {
  const Values operands = {node.input(0), matrix_of(node),        node.input(3),
                           node.input(4), node.optional_input(6), node.optional_input(7),
                           node.input(2)};
  const Value* packed = node.apply_as("com.microsoft.MatMulIntegerToFloat", operands);
  return attend(b, node, packed, node.optional_input(5), node.optional_input(8), nullptr);
}

/// The queries, keys and values of MultiHeadAttention, some of which may share a tensor.
Values unpack(Builder& b, Site& node, std::int64_t heads) {
  Values parts;
  for (std::size_t index = 0; parts.size() < 3; ++index) {
    const Value* x = node.input(index);
    if (x->rank() != 5) {
      parts.push_back(index > 0 && x->rank() == 4 ? x : ops::split_heads(b, x, heads));
      continue;
    }
    const std::int64_t count = 3 - std::ssize(parts);
    require(x->shape()[3] == count, "{} is not [batch, tokens, heads, {}, depth]", x->type, count);
    for (std::int64_t part = 0; part < count; ++part) {
      parts.push_back(b.swap_axes(take(b, x, 3, part), 1, 2));
    }
  }
  return parts;
}

Values multi_head_attention(Builder& b, Site& node) {
  require(node.optional_input(8) == nullptr && node.optional_input(9) == nullptr,
          "a cache that past and present share is not supported");
  const auto heads = node.get<std::int64_t>("num_heads");
  Values split = unpack(b, node, heads);
  if (const Value* bias = node.optional_input(3)) {
    require(bias->rank() == 1, "the bias must be a vector, but is {}", bias->type);
    // Keys and values that come split by head are a cache, which has had its bias.
    const bool cached = node.input(0)->rank() == 3 && node.input(1)->rank() == 4;
    Size start = 0;
    for (const Value*& part : std::span(split).first(cached ? 1 : 3)) {
      const Size depth = part->shape()[3];
      part = b.add(part, b.reshape(b.slice(bias, 0, start, depth * heads), {heads, 1, depth}));
      start = start + depth * heads;
    }
  }
  Attending parts = {split[0], split[1], split[2]};
  if (node.optional_input(6) != nullptr || node.optional_input(7) != nullptr) {
    parts.prepend(b, node.input(6), node.input(7));
  }
  const Value* result = parts.result(b, node, node.optional_input(4), node.optional_input(5));
  return {result, parts.key, parts.value};
}

const Value* rotary_embedding(Builder& b, Site& node) {
  require(!node.flag("is_packed_batching"), "packed batches are not supported");
  require(node.real("scale", 1) == 1, "a scale is not supported");
  const Value* x = node.input(0);
  const Value* cosines = node.input(2);
  require(cosines->rank() == 2, "the cosines must be a matrix, but are {}", cosines->type);
  require(x->rank() == 3 || x->rank() == 4, "the input must have rank 3 or 4, but is {}", x->type);
  const Size width = cosines->shape()[1] * 2;
  const std::int64_t given_width = node.integer("rotary_embedding_dim", 0);
  const std::int64_t given_heads = node.integer("num_heads", 0);
  b.symbols().require({1, Requirement::Relation::AtMost, width, "the number of angles"});
  const bool heads_first = x->rank() == 4;
  const Size heads = given_width != 0 ? given_heads : floor_div(x->shape()[2], width);
  const Value* unfolded = heads_first ? x : ops::unfold_heads(b, x, heads);
  b.symbols().unify(width, given_width != 0 ? given_width : unfolded->shape()[3],
                    "two for each angle and the features to turn");

  const Value* positions = b.cast(node.input(1), DType::Int64);
  if (positions->rank() != 2) {
    positions = b.add(b.reshape(positions, {1, 1}), b.iota(x->shape()[heads_first ? 2 : 1]));
  }
  const auto per_token = [&](const Value* table) {
    return b.unsqueeze(b.call(ops::Gather{.wraps = false}, {table, positions}),
                       {heads_first ? 1 : 2});
  };
  const Values operands = {unfolded, per_token(cosines), per_token(node.input(3))};
  return b.reshape(b.call(ops::RotaryEmbedding{node.flag("interleaved")}, operands), x->shape());
}

}  // namespace

void add_microsoft_attention(Importers& table) {
  table.add("com.microsoft.Attention", attention);
  table.add("com.microsoft.MultiHeadAttention", multi_head_attention);
  table.add("com.microsoft.QAttention", quantized_attention);
  table.add("com.microsoft.RotaryEmbedding", rotary_embedding);
}

}  // namespace offramp::onnx

#include "import/onnx/operators/microsoft.h"
#include "ops/attention.h"
#include "ops/indexing.h"

// GroupQueryAttention keeps its keys and values in a cache that each sample fills to a length of
// its own. The cache either grows with each call or has had its full capacity from the start.
// Then only the new rows are written, so that the past and the present can be one buffer.

namespace offramp::onnx {
namespace {

enum Input : std::size_t {
  NewQuery,
  NewKey,
  NewValue,
  PastKey,
  PastValue,
  LastPositions,
  TotalLength,
  Cosines,
  Sines,
  Positions,
  Bias,
  Sinks,
  KeyScale,
  ValueScale,
  QueryNorm,
  KeyNorm,
};

void refuse_unsupported(Site& node) {
  require(node.text("k_quant_type", "NONE") == "NONE" &&
              node.text("v_quant_type", "NONE") == "NONE" &&
              node.integer("kv_cache_bit_width", 0) == 0,
          "a quantized cache is not supported");
  require(!node.flag("sliding_window_cache"), "a cache that evicts is not supported");
  require(node.optional_input(QueryNorm) == nullptr && node.optional_input(KeyNorm) == nullptr,
          "normalizing the queries and keys is not supported");
  node.ignore("qk_norm_epsilon");
  node.ignore("qk_output");  // It only fills the fourth output, which is refused by itself.
}

/// The new queries, keys and values, each [batch, tokens, heads, depth].
Values unpack(Builder& b, Site& node) {
  const Size heads = node.get<std::int64_t>("num_heads");
  const Size key_heads = node.get<std::int64_t>("kv_num_heads");
  if (node.optional_input(NewKey) != nullptr) {
    return {ops::unfold_heads(b, node.input(NewQuery), heads),
            ops::unfold_heads(b, node.input(NewKey), key_heads),
            ops::unfold_heads(b, node.input(NewValue), key_heads)};
  }
  const Value* packed = ops::unfold_heads(b, node.input(NewQuery), heads + key_heads * 2);
  return {b.slice(packed, 2, 0, heads), b.slice(packed, 2, heads, key_heads),
          b.slice(packed, 2, heads + key_heads, key_heads)};
}

/// Of positions that are given for a first prompt, only the very first counts.
const Value* rotary_positions(Builder& b, Site& node, const Value* implied) {
  const Value* given = node.optional_input(Positions);
  if (given == nullptr) return implied;
  require(given->rank() == 2, "the positions must be a matrix, but are {}", given->type);
  const Size& tokens = implied->shape()[1];
  const Value* first = b.slice(b.slice(given, 0, 0, 1), 1, 0, 1);
  const Value* total = b.cast(b.reshape(node.input(TotalLength), {}), DType::Int64);
  return b.select(b.equal(b.size(tokens), total), b.add(first, b.iota(tokens)), given);
}

/// The cache [batch, heads, capacity, depth] that holds `past` up to `starts` [batch, 1], then
/// `fresh` [batch, heads, tokens, depth], then zeros.
const Value* grown_cache(Builder& b, const Value* past, const Value* fresh, const Value* starts,
                         const Size& capacity) {
  const Shape& shape = fresh->shape();
  b.symbols().require({1, Requirement::Relation::AtMost, shape[2], "the count of new keys"});
  const Value* tokens = b.size(shape[2]);
  const Value* token = b.unsqueeze(b.sub(b.iota(capacity), starts), {1, 3});
  const Value* row = b.min(b.max(token, 0), b.size(shape[2] - 1));
  const Value* spread = b.call(ops::GatherNd{.batch_axes = 2},
                               {fresh, b.broadcast(row, {shape[0], shape[1], capacity, 1})});
  const Value* cache = b.select(b.less(token, tokens), spread, 0);
  if (past == nullptr) return cache;
  Shape room = past->shape();
  room[2] = capacity - room[2];
  if (room[2] != 0) past = b.concat({past, b.full(room, 0, past->dtype())}, 2);
  return b.select(b.less(token, 0), past, cache);
}

ops::Attention attention_of(Site& node) {
  ops::Attention op = {.softcap = node.real("softcap", 0)};
  if (node.flag("causal", true)) op.look_ahead = 0;
  // This size counts the query's own position.
  const std::int64_t size = node.integer("local_window_size", -1);
  require(size == -1 || size > 0, "local_window_size cannot be {}", size);
  if (size > 0 && size < kMaxExtent) op.look_back = size - 1;
  return op;
}

/// How many keys the present cache has room for.
Size capacity_of(Builder& b, Site& node, const Value* past) {
  const Value* total = node.input(TotalLength);
  if (past == nullptr) return node.size(total);
  const Size& room = past->shape()[2];
  if (node.is_declared_alike(PastKey, 1, 2)) return room;
  return b.symbols().simplify(max(node.size(total), room));
}

Values group_query_attention(Builder& b, Site& node) {
  refuse_unsupported(node);
  Values parts = unpack(b, node);
  const Shape& shape = parts[0]->shape();
  b.symbols().unify(parts[1]->shape()[1], shape[1], "the counts of new keys and of queries");
  const Value* past_key = node.optional_input(PastKey);
  const Value* past_value = past_key != nullptr ? node.input(PastValue) : nullptr;
  require(past_key == nullptr || (past_key->rank() == 4 && past_value->rank() == 4),
          "the past keys and values must have rank 4");
  const Size capacity = capacity_of(b, node, past_key);

  const Value* last = b.cast(b.reshape(node.input(LastPositions), {shape[0], 1}), DType::Int64);
  const Value* lengths = b.add(last, 1);
  // A first prompt is padded at its end, so it may be longer than what it fills.
  const Value* starts = b.max(b.sub(lengths, b.size(shape[1])), 0);
  const Value* positions = b.add(starts, b.iota(shape[1]));
  const ops::RotaryEmbedding rotary = {node.flag("rotary_interleaved")};
  if (node.flag("do_rotary")) {
    const Value* rows = rotary_positions(b, node, positions);
    const auto per_token = [&](Input table) {
      return b.unsqueeze(b.call(ops::Gather{0}, {node.input(table), rows}), {2});
    };
    for (const Value*& part : std::span(parts).first(2)) {
      part = b.call(rotary, {part, per_token(Cosines), per_token(Sines)});
    }
  }
  const bool is_fixed = past_key != nullptr && capacity == past_key->shape()[2];
  const auto present = [&](const Value* past, const Value* fresh) {
    fresh = b.swap_axes(fresh, 1, 2);
    if (!is_fixed) return grown_cache(b, past, fresh, starts, capacity);
    return ops::write_at(b, past, fresh, b.squeeze(starts, {1}), 2);
  };
  const Value* key = present(past_key, parts[1]);
  const Value* value = present(past_value, parts[2]);

  ops::Attention op = attention_of(node);
  if (!is_fixed) op.outside = ops::Outside::Finite;
  const Value* bias = node.optional_input(Bias);
  const Values operands = ops::attention_operands(
      b, op, attention_scale(node), {b.swap_axes(parts[0], 1, 2), key, value},
      bias != nullptr ? ops::extend_mask(b, bias, capacity) : nullptr);
  ops::Attention::Extras extras = op.extras(operands);
  extras.ranges = op.take_ranges(b, positions, lengths);
  extras.sinks = node.optional_input(Sinks);
  if (node.integer("smooth_softmax", 0) == 1 && extras.sinks == nullptr) {
    extras.sinks = b.full({shape[2]}, 0, key->dtype());
  }
  const Values all = op.with_extras(operands, extras);
  return {ops::merge_heads(b, b.call(op, all)), key, value};
}

}  // namespace

void add_microsoft_group_query(Importers& table) {
  table.add("com.microsoft.GroupQueryAttention", group_query_attention);
}

}  // namespace offramp::onnx

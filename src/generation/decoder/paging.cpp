#include "generation/decoder/paging.h"

#include <algorithm>

#include "generation/decoder/batching.h"
#include "generation/decoder/one_token.h"
#include "ir/tables.h"
#include "ops/attention.h"
#include "ops/casts.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/paged_attention.h"

namespace offramp::generation {
namespace {

static_assert(kPageLength == ops::PagedAttention::kPageKeys);

/// Kernels read 16 bytes at a time.
constexpr std::int64_t kRowAlignment = 16;

/// Attention to keys and values that lie in a cache.
struct Layer {
  const Node* node = nullptr;
  bool is_cross = false;  ///< Whether the encoder made them.
  bool writes = false;    ///< If not, it reads what an earlier layer does.
  std::size_t cache = 0;

  const Value* key() const { return node->input(1); }
  const Value* value() const { return node->input(2); }
};

/// The attention of a token to what is not that token.
std::vector<Layer> find_layers(const Graph& graph) {
  enum : unsigned { kToken = 1, kSource = 2 };
  ValueTable<unsigned> origins(graph);
  origins[graph.inputs()[kTokenInput]] = kToken;
  if (graph.inputs().size() > kSourceInput) origins[graph.inputs()[kSourceInput]] = kSource;
  std::vector<Layer> layers;
  for (const Node& node : graph.nodes()) {
    unsigned all = 0;
    for (const Value* input : node.inputs) all |= origins[input];
    for (const Value* output : node.outputs) origins[output] = all;
    if (!node.op.as<ops::Attention>() || (all & kToken) == 0) continue;
    const bool is_cross = (origins[node.input(1)] | origins[node.input(2)]) == kSource;
    if (is_cross || is_growing(node.input(1)->shape()[2])) layers.push_back({&node, is_cross});
  }
  return layers;
}

DType computed_type(const Layer& layer, const CacheTypes& types) {
  return layer.key()->dtype() == DType::Float32 ? types.for_float32 : layer.key()->dtype();
}

Type cache_type(const Layer& layer, const CacheTypes& types) {
  const DType dtype = types.is_fp8 ? DType::Float8E4M3 : computed_type(layer, types);
  const Shape& keys = layer.key()->shape();
  const std::int64_t unit = std::max<std::int64_t>(kRowAlignment * 8 / bit_width(dtype), 8);
  const Size depth = ceil_div(max(keys[3], layer.value()->shape()[3]), unit) * unit;
  return {dtype, {Size::symbol(symbol::kPages), 2, keys[0] * keys[1], kPageLength, depth}};
}

/// An encoder's keys take other pages than the decoder's, and so may lie in the same caches.
Types assign_caches(std::vector<Layer>& layers, const CacheTypes& types) {
  Types caches;
  std::vector<bool> has_room;
  for (auto layer = layers.begin(); layer != layers.end(); ++layer) {
    const auto earlier = std::find_if(layers.begin(), layer, [&](const Layer& other) {
      return other.key() == layer->key() && other.value() == layer->value();
    });
    layer->writes = earlier == layer;
    if (!layer->writes) {
      layer->cache = earlier->cache;
      continue;
    }
    const Type type = cache_type(*layer, types);
    std::size_t& number = layer->cache = layer->is_cross ? 0 : caches.size();
    while (number < caches.size() && !(has_room[number] && caches[number] == type)) ++number;
    if (number == caches.size()) caches.push_back(type);
    has_room.resize(caches.size());
    has_room[number] = !layer->is_cross;
  }
  return caches;
}

/// [rows, heads, depth] of that type, padded with zeros.
const Value* as_heads(Builder& b, const Value* x, DType dtype, const Size& depth) {
  const Shape& shape = x->shape();
  x = b.reshape(x,
                {shape[0], product(std::span(shape).subspan(1, shape.size() - 2)), shape.back()});
  x = bit_width(dtype) < 16 ? ops::saturating_cast(b, x, dtype) : b.cast(x, dtype);
  return shape.back() == depth ? x : ops::pad(b, x, {0, 0, 0}, {0, 0, depth - shape.back()});
}

/// The caches of one graph, as its writes so far have left them.
class Caches {
 public:
  Caches(Builder& b, const Types& types) : b_(b) {
    b.symbols().declare(symbol::kPages, {1, kMaxExtent / kPageLength});
    for (const Type& type : types) {
      latest_.push_back(b.graph().add_input(port::cache(latest_.size()), type));
    }
  }

  const Value* operator[](std::size_t number) const { return latest_[number]; }

  /// The keys and the values have a row for each slot, then heads on any axes, then their depth.
  void write(std::size_t number, const Value* slots, const Value* keys, const Value* values) {
    const Value*& cache = latest_[number];
    const Shape& shape = cache->shape();
    const Size parts = shape[2] * 2;
    const DType wide = bit_width(cache->dtype()) < 16 ? keys->dtype() : cache->dtype();
    const Value* rows =
        b_.concat({as_heads(b_, keys, wide, shape[4]), as_heads(b_, values, wide, shape[4])}, 1);

    const Value* slot = b_.unsqueeze(b_.cast(slots, DType::Int64), {1, 2});
    const Value* page = b_.div(slot, kPageLength);
    const Value* part = b_.add(b_.mul(page, b_.size(parts)), b_.along_axis(b_.iota(parts), 1, 3));
    const Value* places =
        b_.add(b_.mul(part, kPageLength), b_.binary(ops::BinaryKind::Rem, slot, kPageLength));
    const Value* all = b_.reshape(cache, {shape[0] * parts * kPageLength, shape[4]});
    rows = as_heads(b_, rows, cache->dtype(), shape[4]);
    cache = b_.reshape(b_.call(ops::ScatterNd{.wraps = false}, {all, places, rows}), shape);
  }

  void add_outputs() {
    for (std::size_t number = 0; number < latest_.size(); ++number) {
      b_.graph().add_output(port::next_cache(number), latest_[number]);
    }
  }

 private:
  Builder& b_;
  Values latest_;
};

const Value* integer_input(Graph& graph, const char* name, const Shape& shape) {
  return graph.add_input(name, {DType::Int32, shape});
}

/// The sizes of the graph for one token, less those that concern only the decoder.
Symbols encoder_symbols(const Symbols& all) {
  Symbols symbols;
  for (const auto& [name, range] : all.ranges()) {
    if (name != kKeys) symbols.declare(name, range);
  }
  for (const Requirement& each : all.requirements()) {
    if (!each.symbols().contains(kKeys)) symbols.require(each);
  }
  return symbols;
}

Graph make_encoder(Graph& one, const std::vector<Layer>& layers, const Types& cache_types) {
  const auto first = std::ranges::find_if(layers, &Layer::is_cross);
  require(first != layers.end(), "no attention was found that reads the encoder's result");
  Graph graph(encoder_symbols(one.symbols()));
  Builder b(graph);
  const Value* wanted = one.inputs()[kSourceInput];
  const Value* source =
      graph.add_input(port::kSource, {is_float(wanted->dtype()) ? DType::Float32 : DType::Int32,
                                      {wanted->shape().begin() + 1, wanted->shape().end()}});
  const Value* slots = integer_input(graph, port::kCrossSlots, {first->key()->shape()[2]});
  Caches caches(b, cache_types);

  Batcher copies(one, graph, nullptr, 0, [&](const Value* x) -> std::optional<Batched> {
    if (x != wanted) return std::nullopt;
    return Batched{b.cast(b.unsqueeze(source, {0}), wanted->dtype())};
  });
  for (const Layer& layer : layers) {
    if (!layer.is_cross || !layer.writes) continue;
    const auto rows = [&](const Value* x) { return b.transpose(copies.of(x).value, {2, 0, 1, 3}); };
    b.set_source(layer.node->source);
    caches.write(layer.cache, slots, rows(layer.key()), rows(layer.value()));
  }
  caches.add_outputs();
  return graph;
}

class StepMaker {
 public:
  StepMaker(Graph& one, const Decoder& decoder, const CacheTypes& types)
      : one_(one), types_(types) {
    Symbols& symbols = graph_.symbols();
    const Size tokens = symbols.declare(symbol::kTokens, {1});
    const Size sequences = symbols.declare(symbol::kSequences, {1, kMaxExtent - 1});
    const auto table = [&](const char* name, const char* width, const Size& length) {
      const auto most = static_cast<std::int64_t>(one.symbols().bounds(length).max);
      const Size pages = symbols.declare(width, {1, ceil_div(most, kPageLength).constant()});
      return integer_input(graph_, name, {sequences, pages});
    };
    tokens_ = integer_input(graph_, port::kTokens, {tokens});
    positions_ = integer_input(graph_, port::kPositions, {tokens});
    slots_ = integer_input(graph_, port::kSlots, {tokens});
    starts_ = integer_input(graph_, port::kStarts, {sequences + 1});
    page_table_ = table(port::kPageTable, symbol::kMaxPages, decoder.max_length);
    if (decoder.encoder) {
      const Size& encoded = decoder.encoder->inputs()[1]->shape()[0];
      cross_table_ = table(port::kCrossTable, symbol::kMaxCrossPages, encoded);
      cross_lengths_ = integer_input(graph_, port::kCrossLengths, {sequences});
    }
  }

  Graph make(const std::vector<Layer>& layers, const Types& cache_types) && {
    Caches caches(b_, cache_types);
    const Value* positions = b_.cast(positions_, DType::Int64);
    const Size most_keys = page_table_->shape()[1] * kPageLength;
    const Value* token = one_.inputs()[kTokenInput];
    std::unordered_map<const Value*, const Value*> supplied = {
        {token, b_.unsqueeze(b_.cast(tokens_, token->dtype()), {1, 2})}};
    Batcher all(one_, graph_, positions, most_keys, [&](const Value* x) {
      return supplied.contains(x) ? std::optional(Batched{supplied.at(x), true}) : std::nullopt;
    });
    for (const Layer& layer : layers) {
      b_.set_source(layer.node->source);
      if (layer.writes && !layer.is_cross) {
        const Value* keys = all.whole(newest_row(one_, layer.key()));
        caches.write(layer.cache, slots_, keys, all.whole(newest_row(one_, layer.value())));
      }
      supplied[layer.node->output()] = attend(layer, caches[layer.cache], all);
      all.of(layer.node->output());
    }

    // What no attention needed is computed for the last token of each sequence alone.
    const Value* ends = b_.slice(starts_, 0, 1, page_table_->shape()[0]);
    const Value* lasts = b_.sub(ends, 1);
    const auto of_lasts = [&](const Value* x) {
      return b_.call(ops::Gather{0, false}, {x, lasts});
    };
    Batcher last(one_, graph_, of_lasts(positions), most_keys, [&](const Value* x) {
      std::optional<Batched> known = all.known(x);
      if (known && known->has_rows) known->value = of_lasts(known->value);
      return known;
    });
    const Value* logits = one_.outputs().at(0).value;
    const Shape shape = {ends->shape()[0], product(logits->shape())};
    graph_.add_output(port::kLogits,
                      b_.cast(b_.reshape(last.whole(logits), shape), DType::Float32));
    caches.add_outputs();
    return std::move(graph_);
  }

 private:
  /// Whatever the model has made the batch and the queries of one token, they are more heads.
  const Value* attend(const Layer& layer, const Value* cache, Batcher& all) {
    const Node& node = *layer.node;
    const auto& op = *node.op.as<ops::Attention>();
    const ops::Attention::Extras extras = op.extras(node.inputs);
    const Shape& result = node.output()->shape();
    const Shape heads = {result[0], result[1], result[2]};
    const Size& tokens = tokens_->shape()[0];
    const DType dtype = computed_type(layer, types_);

    Builder one(one_);
    one.set_source(node.source);
    const auto by_head = [&](const Value* x) {
      const Size& last = x->shape().back();
      if (product(x->shape()) == last) return one.reshape(x, {1, last});
      return one.reshape(one.broadcast(x, {heads[0], heads[1], heads[2], last}),
                         {product(heads), last});
    };
    Values in = {as_heads(b_, all.whole(node.input(0)), dtype, cache->shape()[4]), cache,
                 layer.is_cross ? cross_table_ : page_table_, starts_,
                 layer.is_cross ? cross_ranges(node) : all.whole(own_range(one, node))};
    if (extras.sinks != nullptr) {
      const Batched sinks = all.of(by_head(one.along_axis(extras.sinks, 1, 4)));
      require(!sinks.has_rows, "the sinks of {} depend on the token", node.source);
      in.push_back(b_.squeeze(sinks.value, {1}));
    }
    for (const Value* mask : {extras.choice, extras.bias}) {
      if (mask != nullptr) in.push_back(all.stretching(by_head(mask)));
    }
    const Value* y = b_.call(ops::PagedAttention{op.scale, op.softcap, op.has_sinks}, in);
    y = b_.cast(b_.slice(y, 2, 0, result[3]), node.output()->dtype());
    return b_.reshape(y, {tokens, result[0], result[1], result[2], result[3]});
  }

  /// Int32 [2], in the graph for one token.
  static const Value* own_range(Builder& one, const Node& node) {
    const auto& op = *node.op.as<ops::Attention>();
    const Value* given = op.extras(node.inputs).ranges;
    require((!op.has_window() || node.output()->shape()[2] == 1) &&
                (given == nullptr || product(given->shape()) == 2),
            "the heads of {} see different keys", node.source);
    Size first = 0;
    Size end = Size::symbol(kKeys);
    if (op.look_back != ops::Attention::kUnbounded) first = max(op.offset - op.look_back, 0);
    if (op.look_ahead != ops::Attention::kUnbounded) end = min(op.offset + op.look_ahead + 1, end);
    const auto bound = [&](const Size& size, std::int64_t side, ops::BinaryKind tighter) {
      const Value* own = one.sizes({one.symbols().simplify(size)}, {1}, DType::Int32);
      if (given == nullptr) return own;
      return one.binary(tighter, own, one.slice(one.reshape(given, {2}), 0, side, 1));
    };
    return one.concat({bound(first, 0, ops::BinaryKind::Max), bound(end, 1, ops::BinaryKind::Min)},
                      0);
  }

  const Value* cross_ranges(const Node& node) {
    require(node.inputs.size() == 3 && !node.op.as<ops::Attention>()->has_window(),
            "{} masks the encoder's result", node.source);
    const Value* sequences = ops::sequences_of_tokens(b_, starts_, tokens_->shape()[0]);
    const Value* ends = b_.call(ops::Gather{0, false}, {cross_lengths_, sequences});
    return ops::pad(b_, b_.unsqueeze(ends, {1}), {0, 1}, {0, 0});
  }

  Graph& one_;
  CacheTypes types_;
  Graph graph_;
  Builder b_{graph_};
  const Value* tokens_ = nullptr;
  const Value* positions_ = nullptr;
  const Value* slots_ = nullptr;
  const Value* starts_ = nullptr;
  const Value* page_table_ = nullptr;
  const Value* cross_table_ = nullptr;
  const Value* cross_lengths_ = nullptr;
};

}  // namespace

Decoder page(Graph one_token, std::int64_t max_length, const CacheTypes& types) {
  require(std::ranges::any_of(one_token.nodes(), is_cached), "it keeps no keys and values");
  std::vector<Layer> layers = find_layers(one_token);
  Decoder decoder = {.step = Graph(),
                     .caches = assign_caches(layers, types),
                     .vocabulary = product(one_token.outputs().at(0).value->shape()).constant(),
                     .max_length = max_length};
  if (one_token.inputs().size() > kSourceInput) {
    decoder.encoder = make_encoder(one_token, layers, decoder.caches);
  }
  decoder.step = StepMaker(one_token, decoder, types).make(layers, decoder.caches);
  return decoder;
}

}  // namespace offramp::generation

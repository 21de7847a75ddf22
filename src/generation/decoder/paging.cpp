#include "generation/decoder/paging.h"

#include <algorithm>

#include "generation/decoder/batching.h"
#include "generation/decoder/one_token.h"
#include "generation/decoder/states.h"
#include "ops/attention.h"
#include "ops/movement.h"
#include "ops/paged_attention.h"

namespace offramp::generation {
namespace {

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
  const Value* wanted = source_of(one);
  const Value* source =
      graph.add_input(port::kSource, {is_float(wanted->dtype()) ? DType::Float32 : DType::Int32,
                                      {wanted->shape().begin() + 1, wanted->shape().end()}});
  const Value* slots = integer_input(graph, port::kCrossSlots, {first->key()->shape()[2]});
  Caches caches(b, cache_types);

  Batcher copies(one, graph, {}, [&](const Value* x) -> std::optional<Batched> {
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
  StepMaker(Graph& one, const CacheTypes& types) : one_(one), types_(types) {
    Symbols& symbols = graph_.symbols();
    const Size tokens = symbols.declare(symbol::kTokens, {1});
    const Size sequences = symbols.declare(symbol::kSequences, {1, kMaxExtent - 1});
    const auto table = [&](const char* name, const char* width) {
      const Size pages = symbols.declare(width, {1, kMaxExtent / kPageLength});
      return integer_input(graph_, name, {sequences, pages});
    };
    tokens_ = integer_input(graph_, port::kTokens, {tokens});
    packing_.positions = integer_input(graph_, port::kPositions, {tokens});
    slots_ = integer_input(graph_, port::kSlots, {tokens});
    packing_.starts = integer_input(graph_, port::kStarts, {sequences + 1});
    packing_.lasts = integer_input(graph_, port::kLastTokens, {sequences});
    causal_ranges_ = integer_input(graph_, port::kRanges, {tokens, 2});
    page_table_ = table(port::kPageTable, symbol::kMaxPages);
    if (source_of(one) != nullptr) {
      cross_table_ = table(port::kCrossTable, symbol::kMaxCrossPages);
      cross_lengths_ = integer_input(graph_, port::kCrossLengths, {sequences});
    }
  }

  Graph make(const std::vector<Layer>& layers, const Types& cache_types) && {
    Caches caches(b_, cache_types);
    add_states();
    const Value* token = token_of(one_);
    given_[token] = b_.unsqueeze(b_.cast(tokens_, token->dtype()), {1, 2});
    const Batcher::Tokens tokens = {tokens_->shape()[0], b_.cast(packing_.positions, DType::Int64),
                                    page_table_->shape()[1] * kPageLength};
    Batcher all(one_, graph_, tokens, [&](const Value* x) { return supply(x, all); });
    for (const Layer& layer : layers) {
      if (layer.writes && !layer.is_cross) {
        const Value* keys = all.whole(newest_row(one_, layer.key()));
        const Value* values = all.whole(newest_row(one_, layer.value()));
        b_.set_source(layer.node->source);
        caches.write(layer.cache, slots_, keys, values);
      }
      given_[layer.node->output()] = attend(layer, caches[layer.cache], all);
    }
    Values next_states;
    for (CarriedState& state : states_) next_states.push_back(state.next(b_, all, packing_));

    graph_.add_output(port::kLogits, logits(all, tokens));
    caches.add_outputs();
    for (std::size_t number = 0; number < next_states.size(); ++number) {
      graph_.add_output(port::next_state(number), next_states[number]);
    }
    return std::move(graph_);
  }

 private:
  void add_states() {
    if (states_before(one_).empty()) return;
    packing_.seats = integer_input(graph_, port::kSeats, {page_table_->shape()[0]});
    const Size seats = graph_.symbols().declare(symbol::kAllSeats, {1});
    for (const Value* before : states_before(one_)) {
      Type kept = before->type;
      kept.shape.insert(kept.shape.begin(), seats);
      const std::size_t number = states_.size();
      states_.emplace_back(one_, before, one_.outputs()[1 + number].value,
                           graph_.add_input(port::state(number), kept));
    }
  }

  /// The values in which the tokens of a sequence meet.
  std::optional<Batched> supply(const Value* x, Batcher& all) {
    if (given_.contains(x)) return Batched{given_.at(x), true};
    for (CarriedState& state : states_) {
      if (const std::optional<Batched> found = state.supply(x, b_, all, packing_)) return found;
    }
    return std::nullopt;
  }

  /// What no later token needs is computed for the last of each sequence alone.
  const Value* logits(Batcher& all, Batcher::Tokens tokens) {
    const Value* lasts = packing_.lasts;
    tokens.count = lasts->shape()[0];
    tokens.positions = rows_at(b_, tokens.positions, lasts);
    Batcher last(one_, graph_, tokens, [&](const Value* x) {
      std::optional<Batched> known = all.known(x);
      if (!known) known = supply(x, all);
      if (known && known->has_rows) known->value = rows_at(b_, known->value, lasts);
      return known;
    });
    const Value* own = one_.outputs().at(0).value;
    return b_.cast(b_.reshape(last.whole(own), {tokens.count, product(own->shape())}),
                   DType::Float32);
  }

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
                 layer.is_cross ? cross_table_ : page_table_, packing_.starts,
                 layer.is_cross ? cross_ranges(node) : own_ranges(one, node, all)};
    if (extras.sinks != nullptr) {
      const Batched sinks = all.of(by_head(one.along_axis(extras.sinks, 1, 4)));
      require(!sinks.has_rows, "the sinks of {} depend on the token", node.source);
      in.push_back(b_.squeeze(sinks.value, {1}));
    }
    for (const Value* mask : {extras.choice, extras.bias}) {
      if (mask != nullptr) in.push_back(all.stretching(by_head(mask)));
    }
    b_.set_source(node.source);
    const Value* y = b_.call(ops::PagedAttention{op.scale, op.softcap, op.has_sinks}, in);
    y = b_.cast(b_.slice(y, 2, 0, result[3]), node.output()->dtype());
    return b_.reshape(y, {tokens, result[0], result[1], result[2], result[3]});
  }

  const Value* own_ranges(Builder& one, const Node& node, Batcher& all) const {
    const auto& op = *node.op.as<ops::Attention>();
    // Ranges that only repeat a mask may have been found by searching it.
    const bool repeats_mask = op.outside == ops::Outside::Masked;
    const Value* given = repeats_mask ? nullptr : op.extras(node.inputs).ranges;
    require((!op.has_window() || node.output()->shape()[2] == 1) &&
                (given == nullptr || product(given->shape()) == 2),
            "the heads of {} see different keys", node.source);
    Size first = 0;
    Size end = Size::symbol(kKeys);
    if (op.look_back != ops::Attention::kUnbounded) first = max(op.offset - op.look_back, 0);
    if (op.look_ahead != ops::Attention::kUnbounded) end = min(op.offset + op.look_ahead + 1, end);
    const Symbols& symbols = one.symbols();
    if (given == nullptr && symbols.known_equal(first, 0) &&
        symbols.known_equal(end, Size::symbol(kKeys))) {
      return causal_ranges_;
    }
    const auto bound = [&](const Size& size, std::int64_t side, ops::BinaryKind tighter) {
      const Value* own = one.sizes({symbols.simplify(size)}, {1}, DType::Int32);
      if (given == nullptr) return own;
      return one.binary(tighter, own, one.slice(one.reshape(given, {2}), 0, side, 1));
    };
    return all.whole(one.concat(
        {bound(first, 0, ops::BinaryKind::Max), bound(end, 1, ops::BinaryKind::Min)}, 0));
  }

  const Value* cross_ranges(const Node& node) {
    require(node.inputs.size() == 3 && !node.op.as<ops::Attention>()->has_window(),
            "{} masks the encoder's result", node.source);
    const Value* sequences = ops::sequences_of_tokens(b_, packing_.starts, tokens_->shape()[0]);
    const Value* ends = rows_at(b_, cross_lengths_, sequences);
    return ops::pad(b_, b_.unsqueeze(ends, {1}), {0, 1}, {0, 0});
  }

  Graph& one_;
  CacheTypes types_;
  Graph graph_;
  Builder b_{graph_};
  const Value* tokens_ = nullptr;
  const Value* slots_ = nullptr;
  const Value* causal_ranges_ = nullptr;
  const Value* page_table_ = nullptr;
  const Value* cross_table_ = nullptr;
  const Value* cross_lengths_ = nullptr;
  Packing packing_;
  std::vector<CarriedState> states_;
  std::unordered_map<const Value*, const Value*> given_;  // The token, and each layer's result.
};

}  // namespace

Decoder page(Graph one_token, std::int64_t max_length, const CacheTypes& types) {
  require(std::ranges::any_of(one_token.nodes(), is_cached) || !states_before(one_token).empty(),
          "it keeps nothing in transformers' cache");
  std::vector<Layer> layers = find_layers(one_token);
  Decoder decoder = {.step = Graph(),
                     .caches = assign_caches(layers, types),
                     .vocabulary = product(one_token.outputs().at(0).value->shape()).constant(),
                     .max_length = max_length};
  if (source_of(one_token) != nullptr) {
    decoder.encoder = make_encoder(one_token, layers, decoder.caches);
  }
  decoder.step = StepMaker(one_token, types).make(layers, decoder.caches);
  return decoder;
}

}  // namespace offramp::generation

#include "generation/decoder/caches.h"

#include <algorithm>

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

Type cache_type(const Layer& layer, const CacheTypes& types) {
  const DType dtype = types.is_fp8 ? DType::Float8E4M3 : computed_type(layer, types);
  const Shape& keys = layer.key()->shape();
  const std::int64_t unit = std::max<std::int64_t>(kRowAlignment * 8 / bit_width(dtype), 8);
  const Size depth = ceil_div(max(keys[3], layer.value()->shape()[3]), unit) * unit;
  return {dtype, {Size::symbol(symbol::kPages), 2, keys[0] * keys[1], kPageLength, depth}};
}

}  // namespace

std::vector<Layer> find_layers(const Graph& graph) {
  constexpr unsigned kToken = 1;
  constexpr unsigned kSource = 2;
  ValueTable<unsigned> origins(graph);
  origins[token_of(graph)] = kToken;
  if (const Value* source = source_of(graph)) origins[source] = kSource;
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
  // Pages are what a caller counts tokens in, even for a model that has only states.
  if (caches.empty())
    caches.push_back({DType::Float32, {Size::symbol(symbol::kPages), 2, 1, kPageLength, 1}});
  return caches;
}

const Value* as_heads(Builder& b, const Value* x, DType dtype, const Size& depth) {
  const Shape& shape = x->shape();
  x = b.reshape(x,
                {shape[0], product(std::span(shape).subspan(1, shape.size() - 2)), shape.back()});
  x = bit_width(dtype) < 16 ? ops::saturating_cast(b, x, dtype) : b.cast(x, dtype);
  return shape.back() == depth ? x : ops::pad(b, x, {0, 0, 0}, {0, 0, depth - shape.back()});
}

Caches::Caches(Builder& b, const Types& types) : b_(b) {
  b.symbols().declare(symbol::kPages, {1, kMaxExtent / kPageLength});
  for (const Type& type : types) {
    latest_.push_back(b.graph().add_input(port::cache(latest_.size()), type));
  }
}

void Caches::write(std::size_t number, const Value* slots, const Value* keys, const Value* values) {
  const Value*& cache = latest_[number];
  const Shape& shape = cache->shape();
  const Size parts = shape[2] * 2;
  const DType wide = bit_width(cache->dtype()) < 16 ? keys->dtype() : cache->dtype();
  const Value* rows =
      b_.concat({as_heads(b_, keys, wide, shape[4]), as_heads(b_, values, wide, shape[4])}, 1);

  // With no division, this is one kernel.
  const Value* slot = b_.unsqueeze(b_.cast(slots, DType::Int64), {1, 2});
  const Value* page_start = b_.binary(ops::BinaryKind::And, slot, -kPageLength);
  const Value* first = b_.add(slot, b_.mul(page_start, b_.size(parts - 1)));
  const Value* places = b_.add(first, b_.mul(b_.along_axis(b_.iota(parts), 1, 3), kPageLength));
  const Value* all = b_.reshape(cache, {shape[0] * parts * kPageLength, shape[4]});
  rows = as_heads(b_, rows, cache->dtype(), shape[4]);
  cache = b_.reshape(b_.call(ops::ScatterNd{.wraps = false}, {all, places, rows}), shape);
}

void Caches::add_outputs() {
  for (std::size_t number = 0; number < latest_.size(); ++number) {
    b_.graph().add_output(port::next_cache(number), latest_[number]);
  }
}

}  // namespace offramp::generation

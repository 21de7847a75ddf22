#pragma once

#include "generation/decoder/decoder.h"
#include "ops/builder.h"

namespace offramp::generation {

/// What caches hold, if not what the model computes attention in.
struct CacheTypes {
  DType for_float32 = DType::Float32;  ///< Attention is computed in it too.
  bool is_fp8 = false;
};

/// Attention to keys and values that lie in a cache.
struct Layer {
  const Node* node = nullptr;
  bool is_cross = false;  ///< Whether the encoder made them.
  bool writes = false;    ///< If not, it reads what an earlier layer does.
  std::size_t cache = 0;

  const Value* key() const { return node->input(1); }
  const Value* value() const { return node->input(2); }
};

/// Those of a graph for one token, in order.
std::vector<Layer> find_layers(const Graph& graph);

DType computed_type(const Layer& layer, const CacheTypes& types);

/// An encoder's keys take other pages than the decoder's, and so may lie in the same caches.
Types assign_caches(std::vector<Layer>& layers, const CacheTypes& types);

/// [rows, heads, depth] of that type, padded with zeros.
const Value* as_heads(Builder& b, const Value* x, DType dtype, const Size& depth);

/// The caches of one graph, as its writes so far have left them.
class Caches {
 public:
  /// Adds their inputs.
  Caches(Builder& b, const Types& types);

  const Value* operator[](std::size_t number) const { return latest_[number]; }

  /// The keys and the values have a row for each slot, then heads on any axes, then their depth.
  void write(std::size_t number, const Value* slots, const Value* keys, const Value* values);

  void add_outputs();

 private:
  Builder& b_;
  Values latest_;
};

}  // namespace offramp::generation

#pragma once

#include <map>
#include <unordered_map>

#include "backends/cuda/lower/operators.h"
#include "ops/builder.h"
#include "ops/indexing.h"
#include "ops/paged_attention.h"

namespace offramp::cuda {

/// A value of the old graph in the new one, where its axis `order[i]` is axis i.
struct Laid {
  const Value* value = nullptr;
  Axes order;
};

/// [0, 2, ..., 1]
Axes channels_last(std::int64_t rank);

/// The state of `lower`. A transpose only changes how a value is said to lie, and is carried out
/// when a reader needs another order.
class Lowering {
 public:
  Lowering(const Symbols& symbols, const Target& target)
      : target_(target), graph_(symbols), builder_(graph_) {}

  const Target& target() const { return target_; }
  Builder& builder() { return builder_; }
  Graph finish() && { return std::move(graph_); }

  const Laid& laid(const Value* old);
  void lay(const Value* old, Laid laid) { values_[old] = std::move(laid); }

  const Value* in_order(const Value* old, const Axes& order);
  const Value* plain(const Value* old) { return in_order(old, axes_between(0, old->rank())); }

  /// By the old graph's value: the tables that a product will read with rows of zeros after them.
  std::set<const Value*> padded_tables;

  /// Those rows are added once to each value.
  std::unordered_map<const Value*, const Value*> padded;

  /// By the memory of a choice, and the number of experts.
  std::map<std::pair<const Value*, std::int64_t>, Values> sorted_pairs;

  // These add nodes without asking their type rules, which the old graph has satisfied.
  const Value* add(Op op, Values inputs, const Type& result);
  const Value* reshape(const Value* x, const Shape& shape);

  template <std::derived_from<Shaped> T>
  const Value* add(const T& op, const Values& inputs) {
    return add(private_op(op), inputs, {inputs[0]->dtype(), op.shape});
  }

 private:
  const Target& target_;
  Graph graph_;
  Builder builder_;
  std::unordered_map<const Value*, Laid> values_;
  std::map<std::pair<const Value*, Axes>, const Value*> transposed_;
};

std::set<const Value*> find_padded_tables(const Graph& old, const Target& target);

/// Nothing, unless its table is among `padded_tables`.
std::optional<Laid> lower_gather(Lowering& to, const Node& node, const ops::Gather& op);
Laid lower_matmul(Lowering& to, const Node& node);
Laid lower_routed_linear(Lowering& to, const Node& node);
Laid lower_convolution(Lowering& to, const Node& node, const ops::Convolution& op);
Laid lower_pool(Lowering& to, const Node& node, const ops::Pool& op);
Laid lower_attention(Lowering& to, const Node& node, const ops::Attention& op);
Laid lower_attention(Lowering& to, const Node& node, const ops::PagedAttention& op);

}  // namespace offramp::cuda

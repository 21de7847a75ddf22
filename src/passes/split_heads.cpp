#include "ops/attention.h"
#include "ops/movement.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

/// A value [batch, heads, tokens, depth] as some of the heads of [batch, tokens, features].
struct SomeHeads {
  const Value* source = nullptr;
  Size first;
};

Pattern shaped(Shape shape) {
  return where([shape = std::move(shape)](const Value* x) { return x->shape() == shape; });
}

Pattern transposed(Pattern operand, Axes order) {
  return op<ops::Transpose>(std::move(operand)) &&
         where([order = std::move(order)](const Value* x) {
           return produced_by<ops::Transpose>(x)->order == order;
         });
}

/// A slice from `start` on `axis`, which takes the whole of each other axis.
Pattern sliced(Pattern operand, std::int64_t axis, std::int64_t& start) {
  const auto cuts_one_axis = [axis, &start](const Value* x) {
    const auto& slice = *produced_by<ops::Slice>(x);
    Shape whole = x->producer->input(0)->shape();
    whole[axis] = slice.shape[axis];
    start = slice.starts[axis].offset();
    return whole == slice.shape && slice.steps == Shape(x->rank(), 1) &&
           slice.starts[axis].is_constant();
  };
  return op<ops::Slice>(std::move(operand)) && where(cuts_one_axis);
}

/// Matches a slice of the features, and the slice of an axis [3, batch, heads, tokens, depth].
std::optional<SomeHeads> as_heads(const Value* x) {
  if (x->rank() != 4 || !x->producer->op.facts().is_view) return std::nullopt;
  const Size& batch = x->shape()[0];
  const Size& heads = x->shape()[1];
  const Size& tokens = x->shape()[2];
  const Size& depth = x->shape()[3];
  if (!is_static({{heads, depth}}) || depth == 0 || heads == 0) return std::nullopt;
  const Value* source = nullptr;
  std::int64_t start = 0;

  const Pattern features = shaped({batch, tokens, heads * depth}) && sliced(any(source), 2, start);
  if (transposed(op<ops::Reshape>(features), {0, 2, 1, 3})(x) && start % depth.constant() == 0) {
    return SomeHeads{source, start / depth.constant()};
  }
  const Value* stack = nullptr;
  const Pattern stacked = transposed(op<ops::Reshape>(any(source)), {2, 0, 3, 1, 4}) && any(stack);
  if (op<ops::Reshape>(shaped({1, batch, heads, tokens, depth}) && sliced(stacked, 0, start))(x) &&
      source->shape() == Shape{batch, tokens, stack->shape()[0] * heads * depth}) {
    return SomeHeads{source, heads * start};
  }
  return std::nullopt;
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph) {
    std::map<std::pair<const Value*, std::int64_t>, std::vector<const Node*>> groups;
    for (const Node& node : graph.nodes()) {
      if (node.outputs.size() != 1) continue;
      if (const std::optional<SomeHeads> heads = as_heads(node.output())) {
        groups[{heads->source, node.output()->shape()[3].constant()}].push_back(&node);
      }
    }
    for (const auto& [key, nodes] : groups) {
      const auto& [source, depth] = key;
      Size heads = 0;
      for (const Node* node : nodes) heads = heads + node->output()->shape()[1];
      // Nothing is moved that was not moved before.
      if (heads * depth != source->shape()[2]) continue;
      for (const Node* node : nodes) all_heads_[node] = heads;
    }
  }

  bool has_work() const { return !all_heads_.empty(); }

  std::optional<Values> operator()(Builder& b, const Node& node, const Node& original) {
    const auto count = all_heads_.find(&original);
    if (count == all_heads_.end()) return std::nullopt;
    Values results = b.apply(node.op, node.inputs);
    const std::optional<SomeHeads> heads = as_heads(results[0]);
    if (!heads) return results;
    const Value*& split = splits_[{heads->source, count->second.constant()}];
    if (split == nullptr) split = ops::split_heads(b, heads->source, count->second);
    return Values{b.slice(split, 1, heads->first, results[0]->shape()[1])};
  }

 private:
  std::unordered_map<const Node*, Size> all_heads_;
  std::map<std::pair<const Value*, std::int64_t>, const Value*> splits_;
};

}  // namespace

Graph split_heads_together(const Graph& graph) {
  return rewrite_if_needed(graph, [](const Graph& old) { return Splitter(old); });
}

}  // namespace offramp::passes

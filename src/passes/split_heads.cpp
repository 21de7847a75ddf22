#include "ops/attention.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

/// A value [batch, heads, tokens, depth] as some of the heads of [batch, tokens, features].
struct SomeHeads {
  const Value* source = nullptr;
  Size first;
};

/// Where the slice that made `x` starts on `axis`, if it takes the whole of each other axis.
std::optional<std::int64_t> start_on(const Value* x, std::int64_t axis) {
  const auto* op = produced_by<ops::Slice>(x);
  if (op == nullptr || op->steps != Shape(x->rank(), 1) || !op->starts[axis].is_constant()) {
    return std::nullopt;
  }
  Shape whole = x->producer->input(0)->shape();
  whole[axis] = op->shape[axis];
  return whole == op->shape ? std::optional(op->starts[axis].constant()) : std::nullopt;
}

bool is_transposed(const Value* x, const Axes& order) {
  const auto* op = produced_by<ops::Transpose>(x);
  return op != nullptr && op->order == order && produced_by<ops::Reshape>(x->producer->input(0));
}

const Value* two_back(const Value* x) { return x->producer->input(0)->producer->input(0); }

/// Matches a slice of the features, and the slice of an axis [3, batch, heads, tokens, depth].
std::optional<SomeHeads> as_heads(const Value* x) {
  if (x->rank() != 4 || !is_static({{x->shape()[1], x->shape()[3]}})) return std::nullopt;
  const Shape& shape = x->shape();
  const std::int64_t depth = shape[3].constant();
  if (depth == 0 || shape[1] == 0) return std::nullopt;
  if (is_transposed(x, {0, 2, 1, 3})) {
    const Value* part = two_back(x);
    if (part->shape() != Shape{shape[0], shape[2], shape[1] * depth}) return std::nullopt;
    const std::optional<std::int64_t> start = start_on(part, 2);
    if (!start || *start % depth != 0) return std::nullopt;
    return SomeHeads{part->producer->input(0), *start / depth};
  }
  if (!produced_by<ops::Reshape>(x)) return std::nullopt;
  const Value* part = x->producer->input(0);
  if (part->shape() != Shape{1, shape[0], shape[1], shape[2], depth}) return std::nullopt;
  const std::optional<std::int64_t> start = start_on(part, 0);
  if (!start || !is_transposed(two_back(x), {2, 0, 3, 1, 4})) return std::nullopt;
  const Value* source = two_back(two_back(x));
  const Size features = two_back(x)->shape()[0] * shape[1] * depth;
  if (source->shape() != Shape{shape[0], shape[2], features}) return std::nullopt;
  return SomeHeads{source, shape[1] * *start};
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
  return rewrite(graph, Rewrite{[](const Graph& old) { return Splitter(old); }});
}

}  // namespace offramp::passes

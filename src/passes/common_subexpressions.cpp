#include <algorithm>
#include <unordered_map>

#include "ir/extract.h"
#include "ops/control.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

/// Small literals are the same if their contents are. Weights never are: they may be refitted.
bool is_literal(const Value* x) {
  constexpr std::size_t kMaxComparedBytes = 1024;
  return x->constant && !x->constant->origin &&
         x->constant->tensor.byte_count() <= kMaxComparedBytes;
}

/// Which nodes of one graph compute what an earlier one has.
class Repeats {
 public:
  explicit Repeats(const Graph& graph) : uses_(count_uses(graph)), twins_(graph) {
    std::unordered_map<std::string, const Node*> seen;
    for (const Node& node : graph.nodes()) {
      if (!may_have_twin(node)) continue;
      const Node* first = twins_[&node] = seen.try_emplace(key_of(node), &node).first->second;
      if (first != &node) kept_.try_emplace(first);
    }
  }

  bool any() const { return !kept_.empty(); }

  std::optional<Values> operator()(Builder& builder, const Node& node, const Node& original) {
    const auto first = kept_.find(twins_[&original]);
    if (first == kept_.end()) return std::nullopt;
    if (first->first == &original) first->second = builder.apply(node.op, node.inputs);
    return first->second;
  }

 private:
  /// A twin reads the same operands, or their twins.
  bool may_have_twin(const Node& node) const {
    const auto may_be_shared = [&](const Value* x) {
      return uses_[x] > 1 || is_literal(x) || (x->producer && twins_[x->producer] != nullptr);
    };
    return node.bodies.empty() && !node.op.as<ops::Opaque>() &&
           std::ranges::all_of(node.inputs, may_be_shared);
  }

  std::string key_of(const Node& node) const {
    std::string key = to_text(node.op);
    for (const Value* x : node.inputs) {
      key += is_literal(x) ? fmt::format(" {}{}", x->type, bytes_of(x->constant->tensor))
                           : fmt::format(" %{}", earliest(x)->number);
    }
    return key;
  }

  const Value* earliest(const Value* x) const {
    const Node* twin = x->producer != nullptr ? twins_[x->producer] : nullptr;
    return twin != nullptr ? twin->output(x->number - x->producer->output()->number) : x;
  }

  ValueTable<std::size_t> uses_;
  NodeTable<const Node*> twins_;                  // The first that computes the same, or null.
  std::unordered_map<const Node*, Values> kept_;  // The new results of those that are repeated.
};

}  // namespace

Graph remove_common_subexpressions(const Graph& graph) {
  Repeats outermost(graph);
  const auto has_bodies = [](const Node& node) { return !node.bodies.empty(); };
  if (!outermost.any() && !any_node(graph, has_bodies)) return graph.share();
  return rewrite(graph, Rewrite{[&](const Graph& met) -> Rule {
                   return &met == &graph ? std::move(outermost) : Repeats(met);
                 }});
}

}  // namespace offramp::passes

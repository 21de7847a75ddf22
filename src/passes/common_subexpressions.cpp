#include <unordered_map>
#include <utility>

#include "ir/tables.h"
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
  explicit Repeats(const Graph& graph) : twins_(graph) {
    std::unordered_map<std::string, const Node*> seen;
    const auto first_like = [&](const Node* node) {
      return seen.try_emplace(key_of(*node), node).first->second;
    };
    // Twins have the same latest operand, and few nodes share that, so few need a key.
    struct Readers {
      const Node* first = nullptr;
      bool have_keys = false;
    };
    ValueTable<Readers> by_latest(graph);
    for (const Node& node : graph.nodes()) {
      if (!node.bodies.empty() || node.op.as<ops::Opaque>()) continue;
      if (const Value* latest = latest_operand(node)) {
        auto& [first, have_keys] = by_latest[latest];
        if (first == nullptr) first = &node;
        if (first == &node) continue;
        if (!std::exchange(have_keys, true)) first_like(first);
      }
      if (const Node* twin = first_like(&node); twin != &node) {
        twins_[&node] = twins_[twin] = twin;
        kept_.try_emplace(twin);
      }
    }
  }

  bool has_work() const { return !kept_.empty(); }

  std::optional<Values> operator()(Builder& builder, const Node& node, const Node& original) {
    const auto first = kept_.find(twins_[&original]);
    if (first == kept_.end()) return std::nullopt;
    if (first->first == &original) first->second = builder.apply(node.op, node.inputs);
    return first->second;
  }

 private:
  /// Null if it has only literals.
  const Value* latest_operand(const Node& node) const {
    const Value* latest = nullptr;
    for (const Value* input : node.inputs) {
      const Value* x = earliest(input);
      if (!is_literal(x) && (latest == nullptr || x->number > latest->number)) latest = x;
    }
    return latest;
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

  NodeTable<const Node*> twins_;  // The first of those that compute the same, or null.
  std::unordered_map<const Node*, Values> kept_;  // The new results of those that are repeated.
};

}  // namespace

Graph remove_common_subexpressions(const Graph& graph) {
  return rewrite_if_needed(graph, [](const Graph& met) { return Repeats(met); });
}

}  // namespace offramp::passes

#include <unordered_map>

#include "ops/control.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "tensor/elements.h"

namespace offramp::passes {
namespace {

constexpr std::size_t kMaxComparedBytes = 1024;

/// Small literals are the same if their contents are. Weights never are: they may be refitted.
std::string identity_of(const Value* value) {
  if (value->constant && !value->constant->origin) {
    const std::string_view bytes = bytes_of(value->constant->tensor);
    if (bytes.size() <= kMaxComparedBytes) return to_text(value->type).append(bytes);
  }
  return fmt::to_string(fmt::ptr(value));
}

Rule reuse_earlier_nodes(const Graph& /*graph*/) {
  return [seen = std::unordered_map<std::string, Values>()](
             Builder& builder, const Node& node, const Node&) mutable -> std::optional<Values> {
    if (!node.bodies.empty() || node.op.as<ops::Opaque>()) return std::nullopt;
    std::string key = to_text(node.op);
    for (const Value* input : node.inputs) key += ' ' + identity_of(input);
    const auto [entry, is_new] = seen.try_emplace(std::move(key));
    if (is_new) entry->second = builder.apply(node.op, node.inputs);
    return entry->second;
  };
}

}  // namespace

Graph remove_common_subexpressions(const Graph& graph) {
  return rewrite(graph, Rewrite{reuse_earlier_nodes});
}

}  // namespace offramp::passes

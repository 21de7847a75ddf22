#include <unordered_set>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

std::unordered_set<const Node*> live_nodes(const Graph& graph) {
  std::unordered_set<const Node*> live;
  std::set<std::string> needed_symbols;
  for (const Output& output : graph.outputs()) live.insert(output.value->producer);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (const std::string& name : node->defined_symbols()) {
      if (needed_symbols.contains(name)) live.insert(&*node);
    }
    if (!live.contains(&*node)) continue;
    for (const Value* input : node->inputs) live.insert(input->producer);
    needed_symbols.merge(node->used_symbols());
  }
  return live;
}

Rule drop_dead_nodes(const Graph& graph) {
  return [live = live_nodes(graph)](Builder&, const Node&, const Node& original) {
    return live.contains(&original) ? std::nullopt : std::optional(Values());
  };
}

}  // namespace

Graph remove_dead_code(const Graph& graph) { return rewrite(graph, Rewrite{drop_dead_nodes}); }

}  // namespace offramp::passes

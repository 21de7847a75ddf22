#include "passes/rewrite.h"

#include <unordered_map>

namespace offramp {

Graph rewrite(const Graph& graph, const Rewrite& how) {
  Graph result(graph.symbols());
  if (!how.sizes.empty()) result.symbols().substitute(how.sizes);
  const auto restate = [&](Size& size) {
    if (!size.is_constant()) size = result.symbols().simplify(size.substitute(how.sizes));
  };

  std::unordered_map<const Value*, const Value*> copies;
  const auto copy_of = [&](const Value* value) {
    const Value*& copy = copies[value];
    if (copy == nullptr && value->constant) copy = result.add_constant(*value->constant);
    invariant(copy != nullptr, "a value that is used was not dropped");
    return copy;
  };
  for (const Value* input : graph.inputs()) {
    Type type = input->type;
    std::ranges::for_each(type.shape, restate);
    copies[input] = result.add_input(input->name, type);
  }

  Builder builder(result);
  const Rule rule = how.make_rule(graph);
  for (const Node& original : graph.nodes()) {
    Node node = {original.op.visit_sizes({.used = restate}), {}, {}, original.source};
    for (const Value* input : original.inputs) {
      // A dead node may read a value that was dropped; it will be dropped too.
      node.inputs.push_back(input->constant ? copy_of(input) : copies[input]);
    }
    for (const auto& body : original.bodies) {
      node.bodies.push_back(std::make_shared<Graph>(rewrite(*body, how)));
    }
    builder.set_source(original.source);
    try {
      std::optional<Values> results = rule(builder, node, original);
      if (!results) results = result.add_node(std::move(node)).outputs;
      for (std::size_t index = 0; index < results->size(); ++index) {
        copies[original.output(index)] = (*results)[index];
      }
    } catch (const Error& error) {
      fail("{}: {}", original.source, error.what());
    }
  }

  for (const auto& [name, value] : graph.outputs()) result.add_output(name, copy_of(value));
  for (const State& state : graph.states()) result.add_state(state);
  return result;
}

Graph rewrite(const Graph& graph, const Builder::Shortcut& rule) {
  const auto make_rule = [&](const Graph&) {
    return [&](Builder& builder, const Node& node, const Node&) { return rule(builder, node); };
  };
  return rewrite(graph, Rewrite{make_rule});
}

}  // namespace offramp

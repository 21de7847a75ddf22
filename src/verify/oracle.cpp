#include "verify/oracle.h"

#include "ir/bodies.h"
#include "ir/states.h"
#include "passes/rewrite.h"
#include "precision/convert.h"
#include "precision/interpreter.h"
#include "runtime/signature.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// Puts the results of all nodes, in their order, before the outputs.
Graph with_every_result(const Graph& graph) {
  return rewrite_outermost(graph, [](Builder& b, const Node& node, const Node&) {
    const Values results = b.graph().add_node(node).outputs;
    for (const Value* result : results) b.graph().add_output("", result);
    return results;
  });
}

}  // namespace

NodeList all_nodes(const Graph& graph) {
  NodeList nodes;
  for (const Node& node : graph.nodes()) nodes.push_back(&node);
  return nodes;
}

Oracle::Oracle(const Graph& graph, const NamedTensors& inputs, const Backends& host)
    : extractor_(graph) {
  Signature::Arguments arguments = Signature(graph).check_inputs(inputs);
  for (const State& state : graph.states()) {
    arguments.inputs[state.input] = initial_value(graph, state);
  }
  for (std::size_t index = 0; index < arguments.inputs.size(); ++index) {
    values_[graph.inputs()[index]] = arguments.inputs[index];
  }
  sizes_ = arguments.sizes;

  const NodeList nodes = all_nodes(graph);
  const TestCase whole = with_inputs(nodes, extractor_.extract(nodes));
  const Graph exposed = precision::widen(with_every_result(whole.graph));
  const auto note_sizes = [&](const auto& step) {
    sizes_.insert(step.sizes.begin(), step.sizes.end());
  };
  const NamedTensors results = precision::Interpreter(exposed, host, note_sizes).run(whole.inputs);
  auto result = results.begin();
  for (const Node* node : nodes) {
    for (const Value* output : node->outputs) values_[output] = (result++)->second;
  }
}

TestCase Oracle::with_inputs(const NodeList& nodes, const Extract& part) const {
  TestCase test = {nodes, Graph(part.graph->symbols())};
  std::set<std::string> missing = part.graph->free_symbols();
  Values arguments;
  for (std::size_t index = 0; index < part.inputs.size(); ++index) {
    const Value* input = part.graph->inputs()[index];
    arguments.push_back(test.graph.add_input(input->name, input->type));
    test.inputs.emplace_back(input->name,
                             converted(values_.at(part.inputs[index]), input->dtype()));
    for (const Size& extent : input->shape()) missing.erase(extent.as_symbol().value_or(""));
  }
  // A size that no input carries comes as the extent of an empty one.
  for (const std::string& symbol : missing) {
    const std::string name = "size_" + symbol;
    test.graph.add_input(name, {DType::Float32, {Size::symbol(symbol), 0}});
    test.inputs.emplace_back(name, Tensor(DType::Float32, {sizes_.at(symbol), 0}));
  }
  const Values results = inline_body(test.graph, *part.graph, arguments);
  for (std::size_t index = 0; index < results.size(); ++index) {
    test.graph.add_output(part.graph->outputs()[index].name, results[index]);
  }
  return test;
}

TestCase Oracle::cut(const NodeList& nodes) const {
  const Extract part = extractor_.extract(nodes);
  TestCase test = with_inputs(nodes, part);
  for (std::size_t index = 0; index < part.outputs.size(); ++index) {
    test.expected.emplace_back(test.graph.outputs()[index].name, values_.at(part.outputs[index]));
  }
  return test;
}

}  // namespace offramp

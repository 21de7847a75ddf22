#include "ir/bodies.h"

#include <algorithm>
#include <unordered_map>

namespace offramp {

void reserve_symbols(Graph& around, const Graph& body) {
  for (const auto& [name, range] : body.symbols().ranges()) {
    if (!around.symbols().ranges().contains(name)) around.symbols().declare(name, range);
  }
}

Values inline_body(Graph& target, const Graph& body, const Values& arguments) {
  for (const Requirement& requirement : body.symbols().requirements()) {
    target.symbols().require(requirement);
  }
  std::unordered_map<const Value*, const Value*> copies;
  const auto pair_up = [&](const Values& originals, const Values& values) {
    for (std::size_t index = 0; index < originals.size(); ++index) {
      copies[originals[index]] = values.at(index);
    }
  };
  const auto copy_of = [&](const Value* value) {
    if (value->constant && !copies.contains(value))
      copies[value] = target.add_constant(*value->constant);
    return copies.at(value);
  };
  pair_up(body.inputs(), arguments);
  for (const Node& node : body.nodes()) {
    Node copy = node;
    std::ranges::transform(node.inputs, copy.inputs.begin(), copy_of);
    pair_up(node.outputs, target.add_node(std::move(copy)).outputs);
  }
  Values outputs;
  for (const Output& output : body.outputs()) outputs.push_back(copy_of(output.value));
  return outputs;
}

}  // namespace offramp

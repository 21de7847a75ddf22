#pragma once

#include "ir/tables.h"

namespace offramp::passes {

/// Builds a graph with the ports of another, from nodes that are copied in any order, or replaced.
class Copier {
 public:
  explicit Copier(const Graph& graph) : graph_(graph), result_(graph.symbols()), copies_(graph) {
    for (const Value* input : graph.inputs()) {
      copies_[input] = result_.add_input(input->name, input->type, input->layout);
    }
  }

  Graph& result() { return result_; }

  const Value* copy_of(const Value* value) {
    const Value*& copy = copies_[value];
    if (copy == nullptr) copy = result_.add_constant(value->constant.value());
    return copy;
  }

  void replace(const Value* value, const Value* by) { copies_[value] = by; }

  /// `more` are further operands for it.
  void copy(const Node& original, const Values& more = {}) {
    Node node = {original.op, original.inputs, original.bodies, original.source};
    node.inputs.insert(node.inputs.end(), more.begin(), more.end());
    for (const Value*& input : node.inputs) input = copy_of(input);
    replace(original, std::move(node));
  }

  /// By a node with the same results, whose operands are values of the result.
  void replace(const Node& original, Node node) {
    const Node& added = result_.add_node(std::move(node), types_of(original.outputs));
    for (std::size_t index = 0; index < added.outputs.size(); ++index) {
      replace(original.output(index), added.output(index));
    }
  }

  /// The states keep their positions among these, which are values of the result.
  Graph finish(const std::vector<Output>& outputs) && {
    for (const auto& [name, value] : outputs) result_.add_output(name, value);
    for (const State& state : graph_.states()) result_.add_state(state);
    return std::move(result_);
  }

  std::vector<Output> outputs() {
    std::vector<Output> outputs = graph_.outputs();
    for (Output& output : outputs) output.value = copy_of(output.value);
    return outputs;
  }

 private:
  const Graph& graph_;
  Graph result_;
  ValueTable<const Value*> copies_;
};

}  // namespace offramp::passes

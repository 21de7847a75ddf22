// The operators that take graphs. Their arguments have no names.

#include <algorithm>

#include "import/torch/scope.h"
#include "ops/control.h"

namespace offramp::torch {
namespace {

const ArgumentDef& argument_at(const NodeDef& node, std::size_t index) {
  require(index < node.inputs.size(), "its argument {} is missing", index);
  return node.inputs[index].argument;
}

const GraphDef& graph_at(const NodeDef& node, std::size_t index) {
  const GraphDef* graph = argument_at(node, index).graph();
  if (graph == nullptr) fail("its argument {} must be a graph", index);
  return *graph;
}

Items items_from(Scope& scope, const NodeDef& node, std::size_t first) {
  Items items;
  for (std::size_t index = first; index < node.inputs.size(); ++index) {
    std::ranges::move(scope.items_of(node.inputs[index].argument), std::back_inserter(items));
  }
  return items;
}

Values to_values(Builder& b, Items items) {
  Values values;
  for (Item& item : items) values.push_back(to_value(b, item));
  return values;
}

Values values_at(Scope& scope, const NodeDef& node, std::size_t index) {
  return to_values(scope.builder(), scope.items_of(argument_at(node, index)));
}

Items to_items(std::span<const Value* const> values) {
  Items items;
  for (const Value* value : values) items.emplace_back(Alias(value));
  return items;
}

/// A graph that runs under a condition or many times, so that it may change nothing around it.
class Body {
 public:
  /// The node's arguments from `first_extra` on follow those that each run is given.
  Body(Scope& scope, const NodeDef& node, std::size_t graph, std::size_t first_extra)
      : graph_(graph_at(node, graph)),
        around_(scope.surroundings()),
        extras_(items_from(scope, node, first_extra)) {
    for (Item& item : extras_) {
      if (auto* tensor = std::get_if<Alias>(&item)) item = Alias(tensor->read(scope.builder()));
    }
  }

  Values operator()(Builder& b, std::span<const Value* const> values = {}) const {
    SizeTable sizes = around_.sizes;
    Items arguments = to_items(values);
    arguments.insert(arguments.end(), extras_.begin(), extras_.end());
    for (std::size_t index = 0; index < std::min(arguments.size(), graph_.inputs.size()); ++index) {
      describe(b, sizes, graph_.inputs[index], arguments[index]);
    }
    Assertions assertions;
    Scope scope(b, graph_, {around_.hook, sizes, assertions, around_.autocasts});
    Values results = to_values(b, scope.run(arguments));
    if (!results.empty()) results[0] = assertions.guard(b, results[0]);
    for (const Item& item : arguments) {
      const auto* tensor = std::get_if<Alias>(&item);
      require(tensor == nullptr || !tensor->was_written(), "its graph {} changes an operand",
              in_quotes(graph_.name));
    }
    return results;
  }

 private:
  /// Gives an argument what the graph records of that input: its layout, or that it is a number.
  void describe(Builder& b, SizeTable& sizes, const ArgumentDef& input, Item& item) const {
    if (input.name() == nullptr || !std::holds_alternative<Alias>(item)) return;
    const Value* value = to_value(b, item);
    const auto number = graph_.numbers.find(*input.name());
    if (number == graph_.numbers.end()) {
      item = Alias(value, &graph_.tensor(*input.name()));
    } else if (value->dtype() == DType::Int64) {
      item = bind_integer(b, sizes, value, number->second.expression);
    } else {
      item = Scalar(value);
    }
  }

  const GraphDef& graph_;
  Surroundings around_;
  Items extras_;
};

const Value* to_condition(Builder& b, const Values& values) {
  require(values.size() == 1, "a condition must be one value");
  return b.cast(b.reshape(values[0], {}), DType::Bool);
}

Items cond(Scope& scope, const NodeDef& node) {
  Builder& b = scope.builder();
  const Value* condition = to_condition(b, values_at(scope, node, 0));
  return to_items(ops::branch(b, condition, Body(scope, node, 1, 3), Body(scope, node, 2, 3)));
}

Items while_loop(Scope& scope, const NodeDef& node) {
  const Body test(scope, node, 0, 3);
  const Body body(scope, node, 1, 3);
  const auto with_condition = [&](Builder& b, Values states) {
    states.insert(states.begin(), to_condition(b, test(b, states)));
    return states;
  };
  const Values initial = with_condition(scope.builder(), values_at(scope, node, 2));
  const Values results = ops::loop_while(
      scope.builder(), initial, [&](Builder& b, const Value*, const Values& states) {
        return with_condition(b, body(b, std::span(states).subspan(1)));
      });
  return to_items(std::span(results).subspan(1));
}

Items scan_rows(Scope& scope, const Body& body, const Values& initial, const Values& sequences) {
  const auto step = [&](Builder& b, Values operands, const Values& slices) {
    operands.insert(operands.end(), slices.begin(), slices.end());
    return body(b, operands);
  };
  return to_items(ops::scan(scope.builder(), initial, sequences, step));
}

Items scan(Scope& scope, const NodeDef& node) {
  const Values initial = values_at(scope, node, 1);
  return scan_rows(scope, Body(scope, node, 0, 3), initial, values_at(scope, node, 2));
}

Items map(Scope& scope, const NodeDef& node) {
  return scan_rows(scope, Body(scope, node, 0, 2), {}, values_at(scope, node, 1));
}

/// A `with` block, whose graph is argument `index`. It shares storages with the graph around it.
Items inline_block(Scope& scope, const NodeDef& node, std::size_t index, Surroundings around) {
  Scope block(scope.builder(), graph_at(node, index), around);
  return block.run(items_from(scope, node, index + 1));
}

Items with_grad_mode(Scope& scope, const NodeDef& node) {
  return inline_block(scope, node, 1, scope.surroundings());
}

Items with_autocast(Scope& scope, const NodeDef& node) {
  const Argument enabled = scope.resolve(argument_at(node, 2));
  const auto* flag = std::get_if<Scalar>(&enabled.value);
  Surroundings around = scope.surroundings();
  around.autocasts = flag == nullptr || flag->known_integer() != 0;
  return inline_block(scope, node, 4, around);
}

}  // namespace

HigherOrderImporter find_higher_order(const std::string& name) {
  static const std::map<std::string, HigherOrderImporter> table = {
      {"higher_order::cond", cond},
      {"higher_order::map_impl", map},
      {"higher_order::scan", scan},
      {"higher_order::while_loop", while_loop},
      {"higher_order::wrap_with_autocast", with_autocast},
      {"higher_order::wrap_with_set_grad_enabled", with_grad_mode}};
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace offramp::torch

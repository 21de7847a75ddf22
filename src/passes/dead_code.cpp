#include <algorithm>
#include <ranges>

#include "ir/bodies.h"
#include "ir/extract.h"
#include "ops/control.h"
#include "ops/sizes.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

/// The nodes that the outputs need, and those of their results that are read.
class Live {
 public:
  explicit Live(const Graph& graph) : nodes_(graph), values_(graph) {
    std::set<std::string> needed_symbols;
    for (const Output& output : graph.outputs()) add(output.value);
    for (const Node& node : std::views::reverse(graph.nodes())) {
      for (const std::string& name : node.defined_symbols()) {
        if (needed_symbols.contains(name)) nodes_[&node] = true;
      }
      if (!has(node)) continue;
      for (const Value* input : node.inputs) add(input);
      node.collect_symbols(needed_symbols);
    }
  }

  bool has(const Node& node) const { return nodes_[&node]; }
  bool has(const Value* value) const { return values_[value]; }

 private:
  void add(const Value* value) {
    values_[value] = true;
    if (value->producer != nullptr) nodes_[value->producer] = true;
  }

  NodeTable<bool> nodes_;
  ValueTable<bool> values_;
};

/// The branch that a constant condition takes, in place of the `If`.
Values taken_branch(Builder& builder, const Node& node, const ops::If& op, bool condition) {
  const Values captures(node.inputs.begin() + 1, node.inputs.end());
  Values results = inline_body(builder.graph(), *node.bodies[condition ? 0 : 1], captures);
  // Later nodes are stated in the If's own sizes, so something must still define those.
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Shape& shape = op.results[index].shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto own = std::ranges::find(op.sizes, shape[axis].as_symbol(), &NewSize::name);
      if (own == op.sizes.end()) continue;
      builder.apply(ops::ReadSizes{{*own}}, {builder.size(results[index]->shape()[axis])});
    }
    results[index] = builder.reshape(results[index], shape);
  }
  return results;
}

/// Takes from a node with bodies the captures that they do not read, and those that have become
/// constants, which move inside. Takes from a counted loop the rows that nothing reads.
class Trimmer {
 public:
  Trimmer(const Node& node, const Node& original, const Live& live) : node_(node) {
    const std::size_t first_capture = node.inputs.size() - ops::capture_count(node);
    std::vector<bool> is_read(node.inputs.size());
    for (const auto& body : node.bodies) {
      const auto uses = count_uses(*body);
      for (std::size_t back = 1; back <= ops::capture_count(node); ++back) {
        if (uses[*(body->inputs().end() - back)] > 0) *(is_read.end() - back) = true;
      }
    }
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      keeps_input_.push_back(index < first_capture ||
                             (is_read[index] && !node.input(index)->constant));
    }
    const auto* loop = node.op.as<ops::Loop>();
    for (const Value* output : original.outputs) {
      const bool is_row =
          loop != nullptr && loop->sizes.empty() && std::ssize(keeps_output_) >= loop->states;
      keeps_output_.push_back(!is_row || live.has(output));
    }
  }

  std::optional<Values> apply(Builder& builder) const {
    if (std::ranges::count(keeps_input_, false) + std::ranges::count(keeps_output_, false) == 0) {
      return std::nullopt;
    }
    Op op = node_.op;
    if (const auto* loop = op.as<ops::Loop>()) {
      op = make_op(
          ops::Loop{loop->count, loop->states, kept(loop->results, keeps_output_), loop->sizes});
    }
    Bodies bodies;
    for (const auto& body : node_.bodies) bodies.push_back(trimmed(*body));
    const Values given = builder.apply(op, kept(node_.inputs, keeps_input_), bodies);
    Values results;
    auto next = given.begin();
    for (const bool keeps : keeps_output_) results.push_back(keeps ? *next++ : nullptr);
    return results;
  }

 private:
  template <class List>
  static List kept(const List& all, const std::vector<bool>& keeps) {
    List some;
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (keeps[index]) some.push_back(all[index]);
    }
    return some;
  }

  std::shared_ptr<const Graph> trimmed(const Graph& body) const {
    auto result = std::make_shared<Graph>(body.symbols());
    Values arguments;
    for (const Value* input : body.inputs()) {
      // The body's inputs and the node's line up from the end.
      const std::size_t back = body.inputs().size() - arguments.size();
      if (back > node_.inputs.size() || keeps_input_[node_.inputs.size() - back]) {
        arguments.push_back(result->add_input(input->name, input->type));
      } else {
        const auto& constant = node_.input(node_.inputs.size() - back)->constant;
        arguments.push_back(constant ? result->add_constant(*constant) : nullptr);
      }
    }
    for (const Value* output : kept(inline_body(*result, body, arguments), keeps_output_)) {
      result->add_output(fmt::format("result_{}", result->outputs().size()), output);
    }
    return result;
  }

  const Node& node_;
  std::vector<bool> keeps_input_;
  std::vector<bool> keeps_output_;
};

Rule drop_dead_nodes(const Graph& graph) {
  return [live = std::make_shared<const Live>(graph)](
             Builder& builder, const Node& node, const Node& original) -> std::optional<Values> {
    if (!live->has(original)) return Values();
    if (node.bodies.empty()) return std::nullopt;
    if (const auto* op = node.op.as<ops::If>()) {
      if (const auto known = ops::known_truth(node.input(0))) {
        return taken_branch(builder, node, *op, *known);
      }
    }
    return Trimmer(node, original, *live).apply(builder);
  };
}

/// A constant that nothing reads counts, since it holds memory, and so does any body.
bool may_have_dead_code(const Graph& graph) {
  const Live live(graph);
  const auto may_go = [&](const Node& node) { return !live.has(node) || !node.bodies.empty(); };
  const auto is_unread = [&](const Value& value) { return value.constant && !live.has(&value); };
  return std::ranges::any_of(graph.nodes(), may_go) ||
         std::ranges::any_of(graph.values(), is_unread);
}

}  // namespace

Graph remove_dead_code(const Graph& graph) {
  return may_have_dead_code(graph) ? rewrite(graph, Rewrite{drop_dead_nodes}) : graph.share();
}

}  // namespace offramp::passes

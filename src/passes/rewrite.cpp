#include "passes/rewrite.h"

#include <algorithm>

#include "ir/bodies.h"
#include "ir/tables.h"
#include "ops/control.h"
#include "support/interrupt.h"

namespace offramp {
namespace {

/// A body's symbols, brought up to date with the ranges around it. Those that its node defines
/// mean something else in there, so what is known of them outside does not apply.
Symbols symbols_within(const Graph& body, const Node& node, const Symbols& around,
                       const Rewrite& how) {
  Symbols symbols;
  const std::set<std::string> own = node.defined_symbols();
  for (const auto& [name, range] : around.ranges()) {
    symbols.declare(name, own.contains(name) ? Range() : range);
  }
  for (const auto& [name, range] : body.symbols().ranges()) {
    if (!symbols.ranges().contains(name) && !how.sizes.contains(name)) symbols.declare(name, range);
  }
  for (const auto& [left, relation, right, why] : body.symbols().requirements()) {
    symbols.require({left.substitute(how.sizes), relation, right.substitute(how.sizes), why});
  }
  return symbols;
}

/// Whether it is made of symbols alone, so that no range can simplify it.
bool is_polynomial(const Size& size) {
  const auto is_symbol = [](const auto& factor) {
    return factor->kind == Size::Factor::Kind::Symbol;
  };
  return std::ranges::all_of(size.terms(), [&](const Size::Term& term) {
    return std::ranges::all_of(term.factors, is_symbol);
  });
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, Symbols symbols, const Rewrite& how)
      : graph_(graph), how_(how), result_(std::move(symbols)), copies_(graph) {}

  /// `captures` are the operands behind a body's last inputs. A dead node's may be null.
  Graph run(std::span<const Value* const> captures) && {
    const std::size_t first_capture = graph_.inputs().size() - captures.size();
    for (const Value* input : graph_.inputs()) {
      const std::size_t index = result_.inputs().size();
      const Value* operand = index < first_capture ? nullptr : captures[index - first_capture];
      Type type = input->type;
      for (Size& extent : type.shape) restate(extent);
      copies_[input] = result_.add_input(input->name, operand != nullptr ? operand->type : type);
    }

    Builder builder(result_);
    const Rule rule = how_.make_rule(graph_);
    for (const Node& original : graph_.nodes()) {
      check_interrupt();
      builder.set_source(original.source);
      try {
        Node node = copy_of(original);
        const std::optional<Values> given = rule(builder, node, original);
        const Values& results = given ? *given : result_.add_node(std::move(node)).outputs;
        for (std::size_t index = 0; index < results.size(); ++index) {
          copies_[original.output(index)] = results[index];
        }
      } catch (const Error& error) {
        fail("{}: {}", original.source, error.what());
      }
    }

    for (const auto& [name, value] : graph_.outputs()) {
      invariant(copy_of(value) != nullptr, "a value that is used was not dropped");
      result_.add_output(name, copy_of(value));
    }
    for (const State& state : graph_.states()) result_.add_state(state);
    return std::move(result_);
  }

 private:
  bool is_settled(const Size& size) const {
    return size.is_constant() || (how_.sizes.empty() && is_polynomial(size));
  }

  void restate(Size& size) const {
    if (!is_settled(size)) size = result_.symbols().simplify(size.substitute(how_.sizes));
  }

  Op restated(const Op& op) const {
    if (!op.holds_sizes()) return op;
    bool may_change = false;
    op.read_sizes({.used = [&](const Size& size) { may_change |= !is_settled(size); }});
    return may_change ? op.with_sizes([this](Size& size) { restate(size); }) : op;
  }

  /// Null if it was dropped, which only a node that is dropped too may find.
  const Value* copy_of(const Value* value) {
    const Value*& copy = copies_[value];
    if (copy == nullptr && value->constant) copy = result_.add_constant(*value->constant);
    return copy;
  }

  Node copy_of(const Node& original) {
    Node node = {restated(original.op), {}, {}, original.source};
    node.inputs.reserve(original.inputs.size());
    for (const Value* input : original.inputs) node.inputs.push_back(copy_of(input));
    for (const auto& body : original.bodies) {
      Rewriter inner(*body, symbols_within(*body, original, result_.symbols(), how_), how_);
      const auto captures = std::span(node.inputs).last(ops::capture_count(original));
      node.bodies.push_back(std::make_shared<Graph>(std::move(inner).run(captures)));
      reserve_symbols(result_, *node.bodies.back());
    }
    return node;
  }

  const Graph& graph_;
  const Rewrite& how_;
  Graph result_;
  ValueTable<const Value*> copies_;
};

}  // namespace

Graph rewrite(const Graph& graph, const Rewrite& how) {
  Symbols symbols = graph.symbols();
  if (!how.sizes.empty()) symbols.substitute(how.sizes);
  return Rewriter(graph, std::move(symbols), how).run({});
}

Graph rewrite(const Graph& graph, const Builder::Shortcut& rule) {
  const auto make_rule = [&](const Graph&) {
    return [&](Builder& builder, const Node& node, const Node&) { return rule(builder, node); };
  };
  return rewrite(graph, Rewrite{make_rule});
}

Graph rewrite_outermost(const Graph& graph, const Rule& rule) {
  return rewrite(graph,
                 Rewrite{[&](const Graph& met) { return &met == &graph ? rule : keep_node; }});
}

Graph restated(const Graph& graph) {
  bool is_plain = graph.symbols().requirements().empty();
  const SizeReader reader = {.used = [&](const Size& size) { is_plain &= is_polynomial(size); }};
  for (const Value* input : graph.inputs()) std::ranges::for_each(input->shape(), reader.used);
  for (const Node& node : graph.nodes()) {
    node.op.read_sizes(reader);
    is_plain &= node.bodies.empty();
  }
  return is_plain ? graph.share() : rewrite(graph, Rewrite{[](const Graph&) { return keep_node; }});
}

bool any_node(const Graph& graph, const std::function<bool(const Node&)>& holds) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return holds(node) || std::ranges::any_of(node.bodies, [&](const auto& body) {
             return any_node(*body, holds);
           });
  });
}

std::optional<Values> keep_node(Builder& /*builder*/, const Node& /*node*/,
                                const Node& /*original*/) {
  return std::nullopt;
}

}  // namespace offramp

#include <memory>

#include "ops/elementwise.h"
#include "passes/experts/experts.h"
#include "passes/integer_ranges.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

class Guards {
 public:
  explicit Guards(const Graph& graph) : ranges_(graph.symbols()) {}

  std::optional<Values> visit(Builder& b, const Node& node, const Node& original) {
    ranges_.add(original);
    const std::optional<std::size_t> operand = sure_operand(original);
    if (!operand) return std::nullopt;
    const Shape& shape = original.output()->shape();
    return Values{b.broadcast(b.with_rank(node.input(*operand), std::ssize(shape)), shape)};
  }

 private:
  /// The one that a selection, a minimum or a maximum always gives.
  std::optional<std::size_t> sure_operand(const Node& node) {
    if (node.op.as<ops::Select>()) {
      const std::optional<bool> holds = truth_of(node.input(0));
      return holds ? std::optional<std::size_t>(*holds ? 1 : 2) : std::nullopt;
    }
    const bool is_min = is<ops::Binary>(node, ops::BinaryKind::Min);
    if (!is_min && !is<ops::Binary>(node, ops::BinaryKind::Max)) return std::nullopt;
    for (const std::size_t less : {0, 1}) {
      if (is_below(node.input(less), node.input(1 - less), 0)) return is_min ? less : 1 - less;
    }
    return std::nullopt;
  }

  std::optional<bool> truth_of(const Value* x) {
    while (x->producer != nullptr && x->producer->op.facts().is_view) x = x->producer->input(0);
    const auto* op = produced_by<ops::Compare>(x);
    if (op == nullptr || op->kind == ops::CompareKind::Equal) return std::nullopt;
    const std::int64_t gap = op->kind == ops::CompareKind::Less ? 1 : 0;
    const Values& sides = x->producer->inputs;
    if (is_below(sides[0], sides[1], gap)) return true;
    return is_below(sides[1], sides[0], 1 - gap) ? std::optional(false) : std::nullopt;
  }

  /// Whether each element of `x` is at least `gap` less than each of `y`.
  bool is_below(const Value* x, const Value* y, std::int64_t gap) {
    const std::optional<Size> least = ranges_.of(y).low;
    return least && ranges_.is_at_most(x, *least - gap);
  }

  IntegerRanges ranges_;
};

}  // namespace

Graph drop_idle_guards(const Graph& graph) {
  return rewrite(graph, Rewrite{[](const Graph& met) -> Rule {
                   return std::bind_front(&Guards::visit, std::make_shared<Guards>(met));
                 }});
}

}  // namespace offramp::passes

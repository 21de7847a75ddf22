#include "passes/experts/experts.h"

#include <algorithm>

#include "ir/kinds.h"
#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/replace.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

bool multiplies_by_experts(const Node& node) {
  return is_one_of<ops::GroupedLinear, ops::RoutedLinear>(node);
}

/// An input in which each token is repeated for the experts that it has chosen.
struct RepeatedTokens : Replacement {
  const Value* input = nullptr;
  const Value* weights = nullptr;
  const Value* choice = nullptr;

  Pattern pattern() { return op<ops::RoutedLinear>(any(input), any(weights), any(choice)); }

  const Value* replace(Builder& b, const Value* matched) const {
    const Value* repeated = before_reshapes(input);
    if (!produced_by<ops::Broadcast>(repeated) || input->shape()[1] != choice->shape()[1]) {
      return nullptr;
    }
    const Value* tokens = repeated->producer->input(0);
    const Shape& from = tokens->shape();
    const auto [own, stretched] = std::ranges::mismatch(from, repeated->shape());
    const Size& depth = input->shape()[2];
    if (own == from.end() || *own != 1 || !std::equal(own + 1, from.end(), stretched + 1) ||
        product({own + 1, from.end()}) != depth) {
      return nullptr;
    }
    const Size count = product({from.begin(), own});
    const Values operands = {b.reshape(tokens, {count, 1, depth}), weights,
                             b.reshape(choice, {count, *stretched})};
    return b.reshape(b.call(ops::RoutedLinear(), operands), matched->shape());
  }
};

}  // namespace

bool may_pick_experts(const Node& node) {
  return multiplies_by_experts(node) || (node.op.as<ops::Gather>() && node.input(0)->rank() == 3);
}

Graph route_experts(const Graph& graph, const Options& options) {
  Graph result = recognize_gathered_experts(remove_sorts_by_expert(graph, options), options);
  if (!any_node(result, multiplies_by_experts)) return result;
  const auto is_grouped = [](const Node& node, const Symbols& /*symbols*/) {
    return is_one_of<ops::GroupedLinear>(node);
  };
  result = decompose(remove_dead_code(result), is_grouped, options);
  return replace_matches<RepeatedTokens>(drop_idle_guards(result));
}

}  // namespace offramp::passes

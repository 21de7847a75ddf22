// A tensor's rank is fixed, so where it depends on an If, all that follows is imported once for
// each branch. Mostly only one of the two is well typed, and the If is gone.

#include <algorithm>

#include "import/onnx/onnx.h"
#include "import/onnx/scope.h"
#include "passes/unit_extents.h"
#include "support/replacing.h"

namespace offramp::onnx {
namespace {

constexpr std::size_t kMaxOpenBranches = 128;

// As many as `find_squeezable_axes` makes graphs for.
constexpr std::size_t kMaxSqueezed = 2;

std::set<std::string> symbols_in(const Size& size) {
  std::set<std::string> names;
  size.collect_symbols(names);
  return names;
}

/// Whether the shapes of the graph's inputs decide it.
bool is_about_inputs(const Condition& condition, const Graph& graph) {
  std::set<std::string> names;
  for (const Value* input : graph.inputs()) {
    for (const Size& extent : input->shape()) extent.collect_symbols(names);
  }
  return condition.size && std::ranges::includes(names, symbols_in(*condition.size));
}

/// What the condition is unless its one symbol is 1, if that is all that it asks.
std::optional<bool> truth_unless_one(const Size& condition) {
  const std::set<std::string> names = symbols_in(condition);
  if (names.size() != 1) return std::nullopt;
  Symbols beyond_one;
  beyond_one.declare(*names.begin(), {.min = 2});
  const Bounds usual = beyond_one.bounds(condition);
  const auto at_one = static_cast<double>(condition.evaluate({{*names.begin(), 1}}));
  if (usual.min != usual.max || usual.min == at_one) return std::nullopt;
  return usual.min != 0;
}

bool can_import(Builder& b, const ItemBranch& branch) {
  Graph scratch(b.symbols());
  Builder plain(scratch);
  try {
    branch(plain);
  } catch (const Error&) {
    return false;
  }
  return true;
}

}  // namespace

/// The condition of the clash that `node` had, if this scope knows it. Otherwise it fails.
const Value* Scope::condition_here(Builder& builder, const NodeDef& node,
                                   const RanksDiffer& clash) const {
  if (node.op == "If" && import_.model.function_of(node) == nullptr) {
    const Value* own = to_tensor(lookup(node.inputs.at(0)), "the condition");
    if (own == clash.condition.value && !assumptions().truth_of(own)) return own;
  }
  invariant(clash.condition.size.has_value(), "only a condition on sizes leaves its graph");
  return builder.sizes({clash.condition.size.value()}, {}, DType::Bool);
}

/// Imports the nodes from `first` on for both cases of `condition`, and returns the graph's
/// outputs.
Items Scope::fork(Builder& builder, const GraphDef& graph, std::size_t first,
                  const Value* condition) const {
  const NodeDef& node = graph.nodes[first];
  const Condition asked = Condition::of(condition);
  const auto refusal = [&](const std::string& cause) {
    return NodeError(fmt::format("{}: {}", node.source, cause), node.outputs);
  };
  if (assumptions().count() > kMaxOpenBranches) throw refusal("too many branches differ in rank");
  const auto rest = [&](bool truth) -> ItemBranch {
    return [&, truth](Builder& b) {
      const Assumptions::Made assumed(assumptions(), asked, truth);
      Scope scope(import_, call_, this, depth_);
      scope.is_fork_ = true;
      Items outputs = scope.import_from(b.graph(), graph, first);
      for (const std::size_t index : import_.outputs_of_any_rank) {
        const auto* x = depth_ == 0 ? std::get_if<const Value*>(&outputs[index]) : nullptr;
        if (x != nullptr) outputs[index] = Sequence{(*x)->dtype(), std::nullopt, {*x}};
      }
      return outputs;
    };
  };

  // PyTorch writes a squeeze so. A program can hold another graph for that, which needs no If.
  const bool is_general = is_about_inputs(asked, *import_.main);
  if (is_general && &builder.graph() == import_.main) {
    const Size size = asked.size.value();
    std::set<std::string> never_one = import_.never_one;
    never_one.merge(symbols_in(size));
    const std::optional<bool> usual = truth_unless_one(size);
    const auto is_sound = [&](bool truth) {
      const Replacing untouched(import_.outputs_of_any_rank, import_.outputs_of_any_rank);
      return can_import(builder, rest(truth));
    };
    if (usual && never_one.size() <= kMaxSqueezed && is_sound(*usual)) {
      import_.never_one = never_one;
      builder.symbols().require({1, Requirement::Relation::AtMost, *usual ? size : 1 - size,
                                 std::string(passes::kKeptBySqueeze)});
      return rest(*usual)(builder);
    }
  }

  // The likelier to fail goes first, since the other is then imported only once.
  const Value* is_false = builder.unary(ops::UnaryKind::Not, to_condition(builder, condition));
  while (true) {
    try {
      return branch_items(builder, is_false, rest(false), rest(true));
    } catch (const RanksDiffer& clash) {
      // If it is not this fork's own, one within it has passed it on.
      const bool is_own = clash.condition.value == is_false;
      if (depth_ == 0) {
        import_.outputs_of_any_rank.insert(clash.result);
      } else if (!is_own || is_general) {
        throw RanksDiffer{is_own ? asked : clash.condition};
      } else {
        throw refusal(clash.message);
      }
    }
  }
}

}  // namespace offramp::onnx

#include "passes/unit_extents.h"

#include <algorithm>
#include <map>

#include "ir/kinds.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "passes/key_ranges/moves.h"

namespace offramp::passes {
namespace {

using Names = std::set<std::string>;

InputAxes axes_named(const Graph& graph, const Names& names) {
  InputAxes axes;
  for (std::size_t input = 0; input < graph.inputs().size(); ++input) {
    const Shape& shape = graph.inputs()[input]->shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (names.contains(shape[axis].as_symbol().value_or(""))) axes.push_back({input, axis});
    }
  }
  return axes;
}

/// All that have a name, with the largest first.
std::vector<Names> subsets_of(const Names& names) {
  std::vector<Names> subsets = {{}};
  for (const std::string& name : names) {
    for (Names subset : std::vector(subsets)) {
      subset.insert(name);
      subsets.push_back(subset);
    }
  }
  std::ranges::stable_sort(subsets, std::greater(), &Names::size);
  subsets.pop_back();
  return subsets;
}

/// The symbols of inputs that must equal each other or a number, in classes.
std::vector<Names> tied_symbols(const Graph& graph) {
  Names of_inputs;
  for (const Value* input : graph.inputs()) {
    for (const Size& extent : input->shape()) {
      if (const std::optional<std::string> name = extent.as_symbol()) of_inputs.insert(*name);
    }
  }
  std::map<std::string, Names> neighbours;
  for (const Requirement& requirement : graph.symbols().requirements()) {
    if (requirement.relation != Requirement::Relation::Equal) continue;
    Names sides;
    for (const Size& side : {requirement.left, requirement.right}) {
      const std::optional<std::string> name = side.as_symbol();
      if (name && of_inputs.contains(*name)) sides.insert(*name);
    }
    for (const std::string& name : sides) neighbours[name].insert(sides.begin(), sides.end());
  }
  std::vector<Names> classes;
  while (!neighbours.empty()) {
    Names& tied = classes.emplace_back();
    for (Names pending = {neighbours.begin()->first}; !pending.empty();) {
      auto entry = neighbours.extract(pending.extract(pending.begin()).value());
      if (!entry) continue;
      tied.insert(entry.key());
      pending.merge(entry.mapped());
    }
  }
  return classes;
}

/// Where the result of a node has the slices of its only short operand, each by itself.
std::optional<std::int64_t> axis_after(const Node& node, std::size_t operand, std::int64_t axis) {
  const std::int64_t rank = node.output()->rank();
  if (const auto* gather = node.op.as<ops::Gather>(); gather != nullptr && operand == 1) {
    return gather->axis + axis;
  }
  if (operand != 0) return std::nullopt;
  for (std::int64_t own = 0; own < rank; ++own) {
    const std::optional<RowMove> move = RowMove::of(node, own);
    if (move && move->from == axis && node.output()->shape()[own] == node.input(0)->shape()[axis]) {
      return own;
    }
  }
  const auto is_constant = [](const Value* x) { return x->constant.has_value(); };
  const bool keeps_apart =
      is_one_of<ops::MatMul, ops::Linear>(node)
          ? axis < rank - 1
          : !node.op.facts().is_view && node.op.is_batch_axis(axis, rank) &&
                std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant);
  return keeps_apart ? std::optional(axis) : std::nullopt;
}

/// Follows the inputs that are 1 where they have some names, until they meet what is longer.
class ShortValues {
 public:
  explicit ShortValues(Names names) : names_(std::move(names)) {}

  bool contains(const Value* x) const { return axes_.contains(x); }
  bool add(const Value* x, std::int64_t axis) { return axes_.emplace(x, axis).second; }

  /// False if the length of a short operand matters to the node.
  bool follow(const Node& node) {
    if (std::ranges::any_of(node.inputs, [&](const Value* x) { return met_.contains(x); })) {
      met_.insert(node.outputs.begin(), node.outputs.end());
    }
    const auto is_short = [&](const Value* x) { return contains(x); };
    const auto first = std::ranges::find_if(node.inputs, is_short);
    if (first == node.inputs.end()) return true;
    if (node.outputs.size() != 1) return false;
    const std::int64_t axis = axes_.at(*first);
    if (is_one_of<ops::Unary, ops::Binary, ops::Compare, ops::Select, ops::Cast>(node) ||
        (node.op.as<ops::MatMul>() && axis < node.output()->rank() - 2)) {
      return broadcast(node, axis);
    }
    const std::optional<std::int64_t> after = axis_after(node, first - node.inputs.begin(), axis);
    return after && std::ranges::count_if(node.inputs, is_short) == 1 && add(node.output(), *after);
  }

 private:
  bool broadcast(const Node& node, std::int64_t axis) {
    bool meets = false;
    for (const Value* input : node.inputs) {
      const Size& extent = input->shape()[axis];
      if (contains(input)) {
        if (axes_.at(input) != axis) return false;
      } else if (extent != 1) {
        // An importer may have made it to fit the short one, as the positions for a triangle.
        if (names_.contains(to_text(extent)) && !met_.contains(input)) return false;
        meets = true;
      }
    }
    if (meets) met_.insert(node.output());
    return meets || add(node.output(), axis);
  }

  Names names_;
  std::map<const Value*, std::int64_t> axes_;
  std::set<const Value*> met_;  // These are long, though their extent may have a short one's name.
};

bool can_stretch(const Graph& graph, const Names& names, const std::set<const Value*>& measured) {
  ShortValues shorts(names);
  for (const auto [input, axis] : axes_named(graph, names)) {
    if (!shorts.add(graph.inputs()[input], static_cast<std::int64_t>(axis))) return false;
  }
  const auto follow = [&](const Node& node) { return shorts.follow(node); };
  const auto is_short = [&](const Value* x) { return shorts.contains(x); };
  return std::ranges::all_of(graph.nodes(), follow) && std::ranges::none_of(measured, is_short) &&
         std::ranges::none_of(graph.outputs(), is_short, &Output::value);
}

}  // namespace

std::vector<InputAxes> find_stretchable_axes(const Graph& graph,
                                             const std::set<const Value*>& measured) {
  // Each subset of a class takes a walk over the graph.
  constexpr std::size_t kMaxTied = 5;
  constexpr std::size_t kMaxClasses = 16;
  std::vector<Names> classes = tied_symbols(graph);
  std::erase_if(classes, [](const Names& tied) { return tied.size() > kMaxTied; });
  classes.resize(std::min(classes.size(), kMaxClasses));
  std::vector<InputAxes> found;
  for (const Names& tied : classes) {
    for (const Names& names : subsets_of(tied)) {
      if (can_stretch(graph, names, measured)) found.push_back(axes_named(graph, names));
    }
  }
  return found;
}

std::vector<InputAxes> find_squeezable_axes(const Graph& graph) {
  constexpr std::size_t kMaxSqueezed = 2;
  Names squeezed;
  for (const Requirement& requirement : graph.symbols().requirements()) {
    if (requirement.why == kKeptBySqueeze) requirement.right.collect_symbols(squeezed);
  }
  std::erase_if(squeezed, [&](const auto& name) { return axes_named(graph, {name}).empty(); });
  std::vector<InputAxes> found;
  if (squeezed.size() > kMaxSqueezed) return found;
  for (const Names& names : subsets_of(squeezed)) found.push_back(axes_named(graph, names));
  return found;
}

}  // namespace offramp::passes

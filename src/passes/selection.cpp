#include "passes/selection.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include "passes/patterns.h"

namespace offramp::passes {
namespace {

// No pattern is longer.
constexpr int kMaxDepth = 64;

constexpr std::array kSelections = {Selection::Fallback, Selection::Fp32, Selection::Float};

bool has_op(const Node& node, std::string_view op) {
  return node.source->op == op || node.op.label() == op;
}

/// A report tells the parts of a model's node apart as "name#2". Any of them stands for the whole.
bool has_name(const Node& node, std::string_view name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  const bool names_a_part =
      mark != std::string_view::npos && name[mark] == '#' && mark + 1 < name.size();
  return node.source->name == name || (names_a_part && node.source->name == name.substr(0, mark));
}

bool is_in_module(const Node& node, std::string_view module) {
  const std::string& own = node.source->module;
  return own.starts_with(module) && (own.size() == module.size() || own[module.size()] == '.');
}

struct Option {
  Selection selection;
  std::string_view name;
  std::vector<std::string> Options::* entries;
  bool (*matches)(const Node& node, std::string_view entry);
};

constexpr auto kOptions = std::to_array<Option>({
    {Selection::Fallback, "fallback_ops", &Options::fallback_ops, has_op},
    {Selection::Fallback, "fallback_nodes", &Options::fallback_nodes, has_name},
    {Selection::Fallback, "fallback_modules", &Options::fallback_modules, is_in_module},
    {Selection::Fp32, "fp32_ops", &Options::fp32_ops, has_op},
    {Selection::Fp32, "fp32_nodes", &Options::fp32_nodes, has_name},
    {Selection::Fp32, "fp32_modules", &Options::fp32_modules, is_in_module},
    {Selection::Float, "float_ops", &Options::float_ops, has_op},
    {Selection::Float, "float_nodes", &Options::float_nodes, has_name},
    {Selection::Float, "float_modules", &Options::float_modules, is_in_module},
});

bool names_any_node(const Options& options) {
  return std::ranges::any_of(kOptions,
                             [&](const Option& one) { return !(options.*one.entries).empty(); });
}

/// Gathers the selections of the nodes that lead from some operands to a value.
class Between {
 public:
  explicit Between(const Options& options) : options_(options) {}

  void add_operand(const Value* x) { follows_operands_[x] = true; }
  Selections selections() const { return selections_; }

  /// Returns whether `x` is one of the operands, or is made from one.
  bool visit(const Value* x, int depth = 0) {
    const auto [entry, is_new] = follows_operands_.try_emplace(x, false);
    bool& follows = entry->second;
    if (!is_new || x->producer == nullptr || depth == kMaxDepth) return follows;
    for (const Value* input : x->producer->inputs) follows = visit(input, depth + 1) || follows;
    if (follows) selections_ |= selections_of(*x->producer, options_);
    return follows;
  }

 private:
  const Options& options_;
  std::unordered_map<const Value*, bool> follows_operands_;
  Selections selections_;
};

}  // namespace

bool Selector::selects(const Node& node) const {
  const auto selects_inner = [&](const Node& inner) { return selects(inner); };
  return matches(node, entry) || std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body->nodes(), selects_inner);
         });
}

std::vector<Selector> selectors_of(Selection selection, const Options& options) {
  std::vector<Selector> selectors;
  for (const Option& option : kOptions) {
    if (option.selection != selection) continue;
    for (const std::string& entry : options.*option.entries) {
      selectors.push_back({option.name, entry, option.matches});
    }
  }
  return selectors;
}

Selections selections_of(const Node& node, const Options& options) {
  Selections selections;
  const auto selects = [&](const Selector& selector) { return selector.selects(node); };
  for (const Selection selection : kSelections) {
    // No other node that a pass merges would be quantized.
    if (selection == Selection::Float && !is_product_by_weight(node)) continue;
    selections[static_cast<std::size_t>(selection)] =
        std::ranges::any_of(selectors_of(selection, options), selects);
  }
  return selections;
}

bool can_absorb(const Node& whole, const Node& part, const Options& options) {
  return (selections_of(part, options) & ~selections_of(whole, options)).none();
}

bool can_replace(const Graph& graph, std::size_t first_new, const Node& replaced,
                 const Options& options) {
  if (!names_any_node(options)) return true;
  Selections kept;
  Between between(options);
  for (const Node& node : std::views::drop(graph.nodes(), std::ptrdiff_t(first_new))) {
    kept |= selections_of(node, options);
    for (const Value* input : node.inputs) between.add_operand(input);
  }
  for (const Value* input : replaced.inputs) between.visit(input);
  return ((between.selections() | selections_of(replaced, options)) & ~kept).none();
}

Source source_of_parts(const Node& composite, const Options& options) {
  Source source = composite.source;
  const std::string label = composite.op.label();
  if (std::ranges::count(options.fallback_ops, label) > 0) source.op = label;
  return source;
}

}  // namespace offramp::passes

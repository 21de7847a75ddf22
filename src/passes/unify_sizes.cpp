#include <algorithm>
#include <ranges>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace offramp::passes {
namespace {

std::set<std::string> symbols_in(const Size& size) {
  std::set<std::string> names;
  size.collect_symbols(names);
  return names;
}

/// What stands for some symbols. It may name others, which were replaced later.
class Substitution {
 public:
  void add(const std::string& name, Size value) {
    values_.emplace(name, std::move(value));
    order_.push_back(name);
  }

  /// The size in symbols that are not replaced.
  Size of(Size size) {
    const std::optional<std::string> own = size.as_symbol();
    const auto is_replaced = [&](const std::string& name) { return values_.contains(name); };
    while (std::ranges::any_of(symbols_in(size), is_replaced)) size = size.substitute(values_);
    if (own && is_replaced(*own)) values_[*own] = size;  // So the next walk is short.
    return size;
  }

  std::map<std::string, Size> take() && {
    for (const std::string& name : std::views::reverse(order_)) values_[name] = of(values_[name]);
    return std::move(values_);
  }

 private:
  std::map<std::string, Size> values_;
  std::vector<std::string> order_;
};

}  // namespace

Graph unify_sizes(const Graph& graph) {
  const Symbols& symbols = graph.symbols();
  const auto is_fixed = [](const auto& symbol) { return symbol.second.min == symbol.second.max; };
  if (symbols.requirements().empty() && std::ranges::none_of(symbols.ranges(), is_fixed)) {
    return restated(graph);
  }
  const std::set<std::string> given = graph.free_symbols();
  Substitution substitution;

  const auto replace = [&](const Size& symbol, const Size& value) {
    const std::optional<std::string> name = symbol.as_symbol();
    const auto is_another = [&](const auto& other) {
      return other != name && given.contains(other);
    };
    const bool can =
        name && given.contains(*name) && std::ranges::all_of(symbols_in(value), is_another);
    if (can) substitution.add(*name, value);
    return can;
  };

  for (const std::string& name : given) {
    const Range& range = symbols.ranges().at(name);
    if (range.min == range.max) substitution.add(name, range.min);
  }
  for (const Requirement& requirement : symbols.requirements()) {
    if (requirement.relation != Requirement::Relation::Equal) continue;
    const Size left = substitution.of(requirement.left);
    const Size right = substitution.of(requirement.right);
    if (!replace(right, left)) replace(left, right);
  }

  const Rewrite how = {[](const Graph&) { return keep_node; }, std::move(substitution).take()};
  return how.sizes.empty() ? restated(graph) : rewrite(graph, how);
}

}  // namespace offramp::passes

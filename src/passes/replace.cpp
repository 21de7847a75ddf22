#include "passes/replace.h"

#include <algorithm>
#include <utility>

#include "fold/constants.h"
#include "ir/extract.h"
#include "passes/rewrite.h"
#include "passes/selection.h"

namespace offramp::passes {
namespace {

bool has_match(const Graph& graph, MakeReplacements make) {
  const Readers readers(graph);
  const std::vector<AnyReplacement> replacements = make(readers);
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const auto matches = [&](const AnyReplacement& one) { return one.pattern(node.output()); };
    return (node.outputs.size() == 1 && std::ranges::any_of(replacements, matches)) ||
           std::ranges::any_of(node.bodies, [&](auto& body) { return has_match(*body, make); });
  });
}

class Replacer {
 public:
  Replacer(const Graph& old, MakeReplacements make, const Options& options)
      : options_(options), old_uses_(count_uses(old)), replacements_(make(readers_)) {}

  std::optional<Values> visit(Builder& builder, const Node& node, const Node& original) {
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      readers_.raise(node.input(index), old_uses_[original.input(index)]);
    }
    if (original.outputs.size() != 1) return std::nullopt;
    Graph& graph = builder.graph();
    const Node& kept = graph.add_node(node);
    for (const auto& [pattern, replace] : replacements_) {
      if (!pattern(kept.output())) continue;
      Builder folding(graph, fold_constants);
      folding.set_source(kept.source);
      const std::size_t first_new = graph.nodes().size();
      const Value* result = replace(folding, kept.output());
      if (result == nullptr) continue;
      return Values{can_replace(graph, first_new, kept, options_) ? result : kept.output()};
    }
    return kept.outputs;
  }

 private:
  const Options& options_;
  const ValueTable<std::size_t> old_uses_;
  Readers readers_;
  std::vector<AnyReplacement> replacements_;
};

}  // namespace

std::size_t Readers::count(const Value* x) const {
  if (uncounted_ != nullptr) counts_ = count_uses(*std::exchange(uncounted_, nullptr));
  return std::max<std::size_t>(counts_[x], 1);
}

Graph replace_matches(const Graph& graph, MakeReplacements make, const Options& options) {
  if (!has_match(graph, make)) return graph.share();
  const auto make_rule = [&](const Graph& old) -> Rule {
    return std::bind_front(&Replacer::visit, std::make_shared<Replacer>(old, make, options));
  };
  return rewrite(graph, Rewrite{make_rule});
}

}  // namespace offramp::passes

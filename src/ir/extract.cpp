#include "ir/extract.h"

#include "support/arena.h"

namespace offramp {

ValueTable<std::size_t> count_uses(const Graph& graph) {
  ValueTable<std::size_t> counts(graph);
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) ++counts[input];
  }
  for (const Output& output : graph.outputs()) ++counts[output.value];
  return counts;
}

Extractor::Extractor(const Graph& whole, Layouts layouts)
    : whole_(whole), layouts_(std::move(layouts)), use_counts_(count_uses(whole)) {
  for (const Output& output : whole.outputs()) output_names_.emplace(output.value, output.name);
}

Layout Extractor::layout_of(const Value* value) const {
  const auto found = layouts_.find(value);
  return found == layouts_.end() ? value->layout : found->second;
}

Extract Extractor::extract(std::span<const Node* const> nodes) const {
  Extract result;
  Graph part = whole_.empty_part();
  struct Inside {
    const Value* copy = nullptr;
    std::size_t uses = 0;
  };
  // By number, but no table: a graph may have as many parts as nodes.
  Arena arena;
  std::pmr::unordered_map<std::uint32_t, Inside> known(2 * nodes.size(), &arena);

  std::set<std::string> taken;
  const auto name_for = [&](const Value* value) {
    std::string name = value->name;
    if (name.empty() && output_names_.contains(value)) name = output_names_.at(value);
    if (name.empty()) name = fmt::format("value_{}", taken.size());
    while (!taken.insert(name).second) name += '_';
    return name;
  };

  for (const Node* node : nodes) {
    Node copy = *node;
    for (const Value*& input : copy.inputs) {
      auto& [inside, uses] = known[input->number];
      ++uses;
      if (inside == nullptr && input->constant) {
        inside = part.add_constant(*input->constant);
      } else if (inside == nullptr) {
        inside = part.add_input(name_for(input), input->type, layout_of(input));
        result.inputs.push_back(input);
      }
      input = inside;
    }
    std::vector<Layout> layouts;
    for (const Value* output : node->outputs) layouts.push_back(layout_of(output));
    const Node& added = part.add_node(std::move(copy), types_of(node->outputs), layouts);
    for (std::size_t index = 0; index < node->outputs.size(); ++index) {
      known[node->outputs[index]->number].copy = added.outputs[index];
    }
  }

  for (const Node* node : nodes) {
    for (const Value* output : node->outputs) {
      const auto& [copy, uses] = known.at(output->number);
      if (use_counts_[output] == uses) continue;
      part.add_output(name_for(output), copy);
      result.outputs.push_back(output);
    }
  }
  result.graph = std::make_shared<const Graph>(std::move(part));
  return result;
}

}  // namespace offramp

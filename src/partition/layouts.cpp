#include "partition/layouts.h"

#include <unordered_set>

namespace offramp {
namespace {

using ValueSet = std::unordered_set<const Value*>;
using Links = std::unordered_multimap<const Value*, const Value*>;

/// Adds all values that are linked to those in the set.
ValueSet spread(ValueSet set, const Links& links) {
  Values pending(set.begin(), set.end());
  while (!pending.empty()) {
    const auto [first, last] = links.equal_range(pending.back());
    pending.pop_back();
    for (auto link = first; link != last; ++link) {
      if (set.insert(link->second).second) pending.push_back(link->second);
    }
  }
  return set;
}

}  // namespace

Layouts choose_layouts(const Placement& placement) {
  const Graph& graph = placement.graph();
  ValueSet preferred;
  ValueSet row_major(graph.inputs().begin(), graph.inputs().end());
  for (const Output& output : graph.outputs()) row_major.insert(output.value);

  Links same_layout;
  for (const Node& node : graph.nodes()) {
    const LayoutRule rule = placement.backends()[placement.backend_of(node)]->layout_rule(node);
    Values touched = node.inputs;
    touched.insert(touched.end(), node.outputs.begin(), node.outputs.end());
    for (std::size_t index = 0; index < touched.size(); ++index) {
      const Value* value = touched[index];
      if (rule == LayoutRule::Uniform && product(value->shape()) == 1) continue;
      if (rule == LayoutRule::Uniform) {
        same_layout.emplace(value, node.output());
        same_layout.emplace(node.output(), value);
      }
      const bool is_data = index == 0 || index == node.inputs.size();
      if (rule == LayoutRule::PrefersChannelsLast && is_data) preferred.insert(value);
      const bool is_free = rule == LayoutRule::Uniform || (rule != LayoutRule::RowMajor && is_data);
      if (!is_free || value->constant) row_major.insert(value);
    }
  }

  row_major = spread(std::move(row_major), same_layout);
  Layouts layouts;
  for (const Value* value : spread(std::move(preferred), same_layout)) {
    if (!row_major.contains(value)) layouts[value] = Layout::ChannelsLast;
  }
  return layouts;
}

}  // namespace offramp

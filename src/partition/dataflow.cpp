#include "partition/dataflow.h"

#include <algorithm>
#include <unordered_map>

#include "backends/profile.h"
#include "ir/tables.h"
#include "partition/flops.h"

namespace offramp {
namespace {

using Positions = ValueTable<std::size_t>;

Positions add_values(Report& report, const Graph& graph) {
  std::unordered_map<const Value*, std::string> output_names;
  for (const auto& [name, value] : graph.outputs()) output_names.emplace(value, name);

  Positions positions(graph);
  ValueTable<bool> is_listed(graph);
  report.values.reserve(graph.values().size());
  const auto position_of = [&](const Value* value, const std::string& name = "") {
    if (!std::exchange(is_listed[value], true)) {
      positions[value] = report.values.size();
      const bool is_output = value->name.empty() && output_names.contains(value);
      report.values.push_back({is_output ? output_names.at(value) : name, to_text(value->type),
                               value->constant.has_value()});
    }
    return positions[value];
  };

  for (const Value* input : graph.inputs())
    report.inputs.push_back(position_of(input, input->name));
  auto entry = report.nodes.begin();
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) entry->inputs.push_back(position_of(input));
    for (const Value* output : node.outputs) {
      const std::string suffix =
          node.outputs.size() > 1 ? fmt::format(":{}", entry->outputs.size()) : "";
      entry->outputs.push_back(position_of(output, entry->name + suffix));
    }
    ++entry;
  }
  for (const auto& [name, value] : graph.outputs()) {
    report.outputs.push_back({name, position_of(value)});
  }
  return positions;
}

void add_boundaries(Report& report, const Graph& graph, std::span<const Region> regions,
                    const Positions& positions) {
  ValueTable<bool> crosses(graph);
  for (const Output& output : graph.outputs()) crosses[output.value] = true;
  ValueTable<const Region*> last_known_in(graph);
  for (std::size_t index = 0; index < regions.size(); ++index) {
    const Region* region = &regions[index];
    for (const Node* node : region->nodes) {
      for (const Value* input : node->inputs) {
        if (input->constant || std::exchange(last_known_in[input], region) == region) continue;
        report.regions[index].inputs.push_back(positions[input]);
        crosses[input] = true;
      }
      for (const Value* output : node->outputs) last_known_in[output] = region;
    }
  }
  for (std::size_t index = 0; index < regions.size(); ++index) {
    for (const Node* node : regions[index].nodes) {
      for (const Value* output : node->outputs) {
        if (crosses[output]) report.regions[index].outputs.push_back(positions[output]);
      }
    }
  }
}

void add_flops(Report& report, const Graph& graph) {
  const std::vector<Profile> profiles = first_profiles(graph);
  Bindings sizes = profiles.empty() ? Bindings() : profiles[0].opt;
  for (const std::string& name : graph.free_symbols()) {
    sizes.try_emplace(name, std::max<std::int64_t>(graph.symbols().ranges().at(name).min, 1));
  }
  report.sizes = sizes;
  for (std::size_t index = 0; index < report.nodes.size(); ++index) {
    const std::optional<double> flops = count_flops(graph.nodes()[index], sizes);
    report.nodes[index].flops = flops.value_or(0);
    report.nodes[index].flops_are_known = flops.has_value();
  }
}

}  // namespace

void add_dataflow(Report& report, const Graph& graph, std::span<const Region> regions) {
  add_boundaries(report, graph, regions, add_values(report, graph));
  add_flops(report, graph);
}

}  // namespace offramp

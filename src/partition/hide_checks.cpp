#include "partition/hide_checks.h"

#include <algorithm>
#include <unordered_set>

#include "passes/checks.h"

namespace offramp {
namespace {

void drop_unused_values(Report& report) {
  std::vector<std::optional<std::size_t>> moved(report.values.size());
  std::vector<Report::Value> kept;
  const auto keep = [&](std::size_t& value) {
    if (!moved[value]) {
      moved[value] = kept.size();
      kept.push_back(report.values[value]);
    }
    value = *moved[value];
  };
  std::ranges::for_each(report.inputs, keep);
  for (Report::Node& node : report.nodes) {
    std::ranges::for_each(node.inputs, keep);
    std::ranges::for_each(node.outputs, keep);
  }
  for (Report::Output& output : report.outputs) keep(output.value);
  for (Report::Region& region : report.regions) {
    for (Report::Values* values : {&region.inputs, &region.outputs}) {
      std::erase_if(*values, [&](std::size_t value) { return !moved[value]; });
      std::ranges::for_each(*values, keep);
    }
  }
  report.values = std::move(kept);
}

}  // namespace

void hide_checks(Report& report, const Placement& placement) {
  if (!passes::find_verdict(placement.graph())) return;
  std::unordered_set<std::string> hidden;
  for (std::size_t index = 0; index < report.nodes.size(); ++index) {
    if (placement.is_check(placement.graph().nodes()[index])) {
      hidden.insert(report.nodes[index].name);
    }
  }
  const auto is_hidden = [&](const std::string& name) { return hidden.contains(name); };
  const Backends& backends = placement.backends();
  for (Report::Region& region : report.regions) {
    const auto backend = std::ranges::find(backends, region.backend, &Backend::name);
    const bool costs_a_wait = (*backend)->device() != backends[0]->device();
    if (!costs_a_wait || !std::ranges::all_of(region.nodes, is_hidden)) {
      std::erase_if(region.nodes, is_hidden);
      continue;
    }
    for (const std::string& name : region.nodes) hidden.erase(name);
  }
  std::erase_if(report.nodes, [&](const Report::Node& node) { return is_hidden(node.name); });
  report.outputs.pop_back();
  drop_unused_values(report);
}

Report without_empty_regions(Report report) {
  std::erase_if(report.regions, [](const Report::Region& region) { return region.nodes.empty(); });
  return report;
}

}  // namespace offramp

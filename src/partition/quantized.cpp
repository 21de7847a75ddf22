#include "partition/quantized.h"

#include <algorithm>
#include <deque>

#include "ops/quantized_layers.h"
#include "partition/report.h"

namespace offramp {
namespace {

/// Lowering keeps all of this.
std::string identity_of(const Node& node) {
  return fmt::format("{} {} {}", node.op.label(), node.source->name, types_of(node.inputs));
}

Support check_kept(const Node& layer, const Node& placed, const Placement& placement) {
  const std::size_t seat = placement.backend_of(placed);
  const Backend& backend = *placement.backends()[seat];
  if (Support able = backend.keeps_quantized(layer); !able) return able;
  const std::optional<ops::Dequantized> weights = ops::find_quantized_weights(placed);
  if (!weights || placement.backend_of(*weights->node) != seat) {
    return declined("it was not given the quantized weights");
  }
  return backend.keeps_quantized(placed);
}

/// Accepts any node that reads no packed weights.
Support keeps_packed(const Backend& backend, const Node& node) {
  if (ops::find_packed_table(node)) return backend.supports(*node.input(0)->producer);
  const bool is_packed = ops::find_packed_weights(node) && !ops::find_dequantized(node.input(0));
  return is_packed ? backend.keeps_quantized(node) : accepted();
}

}  // namespace

std::vector<Report::Node> list_quantized(const Graph& whole, const Placement& placement) {
  std::map<std::string, std::deque<const Node*>> waiting;
  std::set<std::string_view> operators;
  for (const Node& node : whole.nodes()) {
    if (!ops::find_quantized_weights(node)) continue;
    waiting[identity_of(node)].push_back(&node);
    operators.insert(node.op.name());
  }
  std::vector<Report::Node> entries;
  for (const Node& placed : placement.graph().nodes()) {
    if (!operators.contains(placed.op.name())) continue;
    std::deque<const Node*>& layers = waiting[identity_of(placed)];
    if (layers.empty()) continue;
    Report::Node& entry = entries.emplace_back(report_entry(placed));
    entry.backend = placement.backends()[placement.backend_of(placed)]->name();
    if (const Support kept = check_kept(*layers.front(), placed, placement); !kept) {
      entry.reason = fmt::format("{}: {}", entry.backend, kept.reason);
    }
    layers.pop_front();
  }
  return entries;
}

Yielding favouring_packed(const Graph& graph, const Backends& backends) {
  if (backends.size() < 2 || backends[1]->device() != Device::Gpu) return {};
  for (const Node& node : graph.nodes()) {
    const Support first = keeps_packed(*backends[0], node);
    if (first || !keeps_packed(*backends[1], node)) continue;
    return {backends[0], backends[1],
            fmt::format("only {} keeps this model's weights packed ({})", backends[1]->name(),
                        first.reason)};
  }
  return {};
}

Yielding favouring_quantized(const Graph& graph, const Backends& backends) {
  const auto decides = [&](const Node& node) {
    return backends[1]->excels_at(node) && !backends[0]->excels_at(node);
  };
  if (backends.size() < 2 || std::ranges::none_of(graph.nodes(), decides)) return {};
  return {backends[0], backends[1],
          fmt::format("{} is faster at this model's 8-bit layers or experts", backends[1]->name())};
}

}  // namespace offramp

#include "partition/schedule.h"

#include <algorithm>
#include <queue>

#include "ir/extract.h"
#include "ops/quantized_layers.h"

namespace offramp {
namespace {

// Each back end has two lanes, the second for its nodes that wait for the GPU.
constexpr std::size_t kLanes = 2;

std::size_t lane_of(const Node& node, const Placement& placement) {
  const Backend& backend = *placement.backends()[placement.backend_of(node)];
  const bool waits = backend.device() == Device::Gpu && backend.waits(node);
  return placement.backend_of(node) * kLanes + (waits ? 1 : 0);
}

/// For a `Dequantize` of weights, the layer that alone reads them.
NodeTable<const Node*> find_unpacking_layers(const Graph& graph) {
  NodeTable<const Node*> layers;
  const ValueTable<std::size_t> uses = count_uses(graph);
  const auto is_read_once = [&](const Node* node) { return uses[node->output()] == 1; };
  for (const Node& node : graph.nodes()) {
    const std::optional<ops::Dequantized> weights = ops::find_quantized_weights(node);
    if (weights && is_read_once(weights->node) &&
        std::ranges::all_of(weights->moves, is_read_once)) {
      layers[weights->node] = &node;
    }
  }
  return layers;
}

/// The graph's nodes by position, and who waits for whom.
struct Dependencies {
  std::vector<std::size_t> lane;
  std::vector<std::vector<std::size_t>> readers;
  std::vector<std::size_t> awaited;

  explicit Dependencies(const Placement& placement)
      : readers(placement.graph().nodes().size()), awaited(readers.size()) {
    std::map<std::string, std::size_t> definers;
    const NodeTable<const Node*> layers = find_unpacking_layers(placement.graph());
    for (const Node& node : placement.graph().nodes()) {
      lane.push_back(lane_of(node, placement));
      const auto wait_for = [&](std::size_t earlier) {
        readers[earlier].push_back(node.number);
        ++awaited[node.number];
      };
      for (const Value* input : node.inputs) {
        if (input->producer != nullptr) wait_for(input->producer->number);
      }
      // Weights are dequantized only when their layer can run, so that both are in one region.
      if (const Node* layer = layers[&node]) {
        for (const Value* input : layer->inputs) {
          if (input != layer->input(1) && input->producer != nullptr)
            wait_for(input->producer->number);
        }
      }
      if (!definers.empty()) {
        for (const std::string& symbol : node.used_symbols()) {
          if (definers.contains(symbol)) wait_for(definers[symbol]);
        }
      }
      for (const std::string& symbol : node.defined_symbols()) definers[symbol] = node.number;
    }
  }
};

/// Stays in one lane for as long as any of its nodes can run. It then turns to the last lane that
/// has work, so that the preferred ones find as much as possible ready.
std::vector<Region> schedule_from(std::size_t current, const Placement& placement,
                                  const Dependencies& dependencies) {
  using Ready = std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>>;
  std::vector<Ready> ready(placement.backends().size() * kLanes);
  std::vector<std::size_t> awaited = dependencies.awaited;
  for (std::size_t node = 0; node < awaited.size(); ++node) {
    if (awaited[node] == 0) ready[dependencies.lane[node]].push(node);
  }
  std::vector<Region> regions;
  while (true) {
    Region region = {.backend = current / kLanes, .waits = current % kLanes == 1};
    while (!ready[current].empty() && (region.nodes.empty() || !region.waits)) {
      const std::size_t node = ready[current].top();
      ready[current].pop();
      region.nodes.push_back(&placement.graph().nodes()[node]);
      for (const std::size_t reader : dependencies.readers[node]) {
        if (--awaited[reader] == 0) ready[dependencies.lane[reader]].push(reader);
      }
    }
    if (!region.nodes.empty()) regions.push_back(std::move(region));
    const auto next = std::find_if_not(ready.rbegin(), ready.rend(), std::mem_fn(&Ready::empty));
    if (next == ready.rend()) return regions;
    current = ready.rend() - next - 1;
  }
}

}  // namespace

std::vector<Region> schedule(const Placement& placement) {
  const Dependencies dependencies(placement);
  std::vector<std::vector<Region>> candidates;
  for (std::size_t first = 0; first < placement.backends().size(); ++first) {
    candidates.push_back(schedule_from(first * kLanes, placement, dependencies));
  }
  return *std::ranges::min_element(candidates, {}, [](const std::vector<Region>& regions) {
    return std::pair(std::ranges::count(regions, 0U, &Region::backend), regions.size());
  });
}

}  // namespace offramp

#include "partition/placement.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "partition/forced.h"
#include "partition/lower.h"
#include "partition/schedule.h"
#include "passes/checks.h"

namespace offramp {
namespace {

bool only_handles_shapes(const Node* node) {
  return node->op.as<ops::Reshape>() != nullptr || node->op.as<ops::Sizes>() != nullptr;
}

}  // namespace

Placement::Placement(const Graph& graph, const Backends& backends, const Options& options,
                     Yielding yielding, std::span<const Seat> seats)
    : graph_(graph),
      backends_(backends),
      options_(options),
      yielding_(std::move(yielding)),
      checks_(passes::find_checks(graph)),
      seats_(seats.begin(), seats.end()) {
  seats_.resize(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      const Node* source = input->producer;
      if (source == nullptr) continue;
      if (only_handles_shapes(&node)) neighbours_.emplace(&node, source);
      if (only_handles_shapes(source)) neighbours_.emplace(source, &node);
    }
    if (!seats.empty()) continue;
    const Support allowed = check_not_forced(node, options);
    if (!allowed && backends[0]->name() != reference::kName) {
      refuse(node, allowed.reason);
    } else {
      settle(node);
    }
  }
}

void Placement::settle(const Node& node) {
  const Backend& backend = *backends_[seats_[node.number].backend];
  const Support whole = yielding_.offer(backend, node, graph_.symbols());
  if (whole) return;
  // A composite is still whole because of some part, so that is the reason to give.
  const Support parts = node.op.is_composite()
                            ? supports_parts(backend, node, graph_.symbols(), yielding_)
                            : accepted();
  refuse(node, (parts ? whole : parts).reason);
}

void Placement::refuse(const Node& node, const std::string& reason) {
  Seat& seat = seats_[node.number];
  seat.reason += fmt::format("{}{}: {}", seat.reason.empty() ? "" : "; ",
                             backends_[seat.backend]->name(), reason);
  require(++seat.backend < backends_.size(), "no back end can run {}: {}", node.source,
          reason_for(node));
  settle(node);
}

bool Placement::is_on_gpu(const Node& node) const {
  return backends_[backend_of(node)]->device() == Device::Gpu;
}

/// Goes by the nodes that it reads from and that read from it, or by all if there are none.
bool Placement::is_among_host_nodes(const Region& region) const {
  const std::set<const Node*> inside(region.nodes.begin(), region.nodes.end());
  std::vector<const Node*> neighbours;
  for (const Node* node : region.nodes) {
    const auto [first, last] = neighbours_.equal_range(node);
    for (auto link = first; link != last; ++link) {
      if (!inside.contains(link->second)) neighbours.push_back(link->second);
    }
  }
  if (!neighbours.empty()) {
    return std::ranges::none_of(neighbours, [&](const Node* node) { return is_on_gpu(*node); });
  }
  return std::ranges::none_of(graph_.nodes(), [&](const Node& node) {
    return is_on_gpu(node) && !only_handles_shapes(&node);
  });
}

Support Placement::is_worthwhile(const Region& region) const {
  const Backend& backend = *backends_[region.backend];
  if (backend.device() == Device::Host || options_.require_full) return accepted();
  std::vector<const Node*> own = region.nodes;
  std::erase_if(own, [&](const Node* node) { return is_check(*node); });
  if (own.empty() && backend.builds_engines()) {
    return declined("its region only checks for faults, which is not worth an engine");
  }
  if (!own.empty() && std::ranges::all_of(own, only_handles_shapes)) {
    if (backend.builds_engines()) {
      return declined("its region only handles shapes, which is not worth an engine");
    }
    if (is_among_host_nodes(region)) {
      return declined("its region only handles shapes, which is not worth a copy to the GPU");
    }
  }
  if (backend.builds_engines() && std::ssize(own) < options_.min_block_size) {
    return declined("its region has {}, and min_block_size is {}", counted(own.size(), "node"),
                    options_.min_block_size);
  }
  return accepted();
}

std::vector<Region> Placement::form_regions() {
  while (true) {
    std::vector<Region> regions = schedule(*this);
    bool moved = false;
    for (const Region& region : regions) {
      const Support worthwhile = is_worthwhile(region);
      if (worthwhile) continue;
      for (const Node* node : region.nodes) refuse(*node, worthwhile.reason);
      moved = true;
    }
    if (!moved) return regions;
  }
}

}  // namespace offramp

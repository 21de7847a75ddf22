#include "partition/placement.h"

#include <algorithm>

#include "ops/control.h"
#include "ops/movement.h"
#include "ops/sizes.h"
#include "partition/forced.h"
#include "partition/lower.h"
#include "partition/schedule.h"

namespace offramp {

Placement::Placement(const Graph& graph, const Backends& backends, const Options& options)
    : graph_(graph), backends_(backends), options_(options) {
  for (const Node& node : graph.nodes()) {
    const Support allowed = check_not_forced(node, options);
    if (!allowed && backends.size() > 1) {
      refuse(node, allowed.reason);
    } else {
      settle(node);
    }
  }
}

void Placement::settle(const Node& node) {
  const Backend& backend = *backends_[seats_[&node].backend];
  const Support whole = backend.supports(node);
  if (whole) return;
  // A composite is still whole because of some part, so that is the reason to give.
  const Support parts =
      node.op.is_composite() ? supports_parts(backend, node, graph_.symbols()) : accepted();
  refuse(node, (parts ? whole : parts).reason);
}

void Placement::refuse(const Node& node, const std::string& reason) {
  Seat& seat = seats_[&node];
  seat.reasons.push_back(fmt::format("{}: {}", backends_[seat.backend]->name(), reason));
  require(++seat.backend < backends_.size(), "no back end can run {}: {}", node.source,
          reason_for(node));
  settle(node);
}

std::string Placement::reason_for(const Node& node) const {
  return fmt::to_string(fmt::join(seats_.at(&node).reasons, "; "));
}

Support Placement::is_worthwhile(const Region& region) const {
  if (backends_[region.backend]->device() == Device::Host || options_.require_full)
    return accepted();
  // An opaque node has no engine, and no other back end to go to.
  if (region.nodes.front()->op.as<ops::Opaque>()) return accepted();
  const auto computes_nothing = [](const Node* node) {
    return node->op.as<ops::Reshape>() || node->op.as<ops::Sizes>();
  };
  if (std::ranges::all_of(region.nodes, computes_nothing)) {
    return declined("its region only handles shapes, which is not worth an engine");
  }
  if (std::ssize(region.nodes) < options_.min_block_size) {
    return declined("its region has {}, and min_block_size is {}",
                    counted(region.nodes.size(), "node"), options_.min_block_size);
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

#include "backends/cuda/routines/routines.h"

#include <map>

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/control.h"
#include "ops/factorization.h"
#include "ops/indexing.h"
#include "ops/random.h"
#include "ops/reduction.h"
#include "ops/sampling.h"
#include "ops/selection.h"
#include "ops/signal.h"
#include "ops/sizes.h"
#include "ops/sorting.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

const auto& methods() {
  static const std::map<std::string_view, routines::Method (*)(const Node&, const Target&)> table =
      {
          {ops::Cumulative::name, routines::cumulative},
          {ops::TopK::name, routines::top_k},
          {ops::ScatterElements::name, routines::scatter},
          {ops::ScatterNd::name, routines::scatter},
          {ops::NonZero::name, routines::nonzero},
          {ops::Unique::name, routines::unique},
          {ops::NonMaxSuppression::name, routines::non_max_suppression},
          {ops::ReadSizes::name, routines::read_sizes},
          {ops::Factorize::name, routines::factorize},
          {ops::Dft::name, routines::fourier_transform},
          {ops::DrawToken::name, routines::draw_token},
          {ops::RoiAlign::name, routines::roi_align},
          {ops::RoiPool::name, routines::roi_pool},
          {ops::If::name, routines::host_control_flow},
          {ops::Loop::name, routines::host_control_flow},
          {ops::While::name, routines::host_control_flow},
      };
  return table;
}

Support takes_whole_bytes(const Node& node, const Values& values) {
  for (const Value* value : values) {
    if (bit_width(value->dtype()) >= 8) continue;
    return declined("{} needs whole bytes, but has {}", node.op.label(), value->dtype());
  }
  return accepted();
}

}  // namespace

bool has_routine(const Op& op) { return methods().contains(op.name()); }

Support routine_supports(const Node& node, const Backend& backend) {
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes()) {
      const Support support = backend.supports(inner);
      if (!support) return declined("in its body, {}", support.reason);
    }
  }
  const bool counts_axes = node.op.as<ops::NonZero>() || node.op.as<ops::ScatterElements>() ||
                           node.op.as<ops::ScatterNd>();
  if (counts_axes && node.input(0)->rank() > routines::kMaxAxes) {
    return declined("{} takes at most {} axes", node.op.label(), routines::kMaxAxes);
  }
  return takes_whole_bytes(node, node.bodies.empty() ? node.inputs : node.outputs);
}

bool routine_waits(const Node& node, const Target& target) {
  // What a body requires of the sizes may be checked only if it runs, which the host must then
  // know.
  const auto needs_the_host = [&](const auto& body) {
    const auto waits = [&](const Node& inner) { return routine_waits(inner, target); };
    return !target.has_conditional_nodes || !body->symbols().requirements().empty() ||
           std::ranges::any_of(body->nodes(), waits);
  };
  return !node.defined_symbols().empty() || std::ranges::any_of(node.bodies, needs_the_host);
}

Routine::Routine(Op op, const Types& inputs, const Types& outputs, bool waits, const Target& target)
    : waits_(waits) {
  Node node = {std::move(op), {}};
  for (const Type& type : inputs)
    node.inputs.push_back(graph_.add_input(std::to_string(node.inputs.size()), type));
  const Node& added = graph_.add_node(std::move(node), outputs);
  const auto make = methods().at(added.op.name());
  method_ = (make == routines::host_control_flow && !waits ? routines::queued_control_flow : make)(
      added, target);
}

void Routine::run(const RoutineCall& command, Site& site) const {
  routines::Call call(command, site);
  method_.run(call);
}

}  // namespace offramp::cuda

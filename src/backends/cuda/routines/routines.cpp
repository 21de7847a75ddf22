#include "backends/cuda/routines/routines.h"

#include <map>

#include "backends/cuda/routines/kernel_set.h"
#include "backends/cuda/routines/methods.h"
#include "ops/control.h"
#include "ops/indexing.h"
#include "ops/linear.h"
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
  static const std::map<std::string_view, Method (*)(const Node&, const Target&)> table = {
      {ops::Cumulative::name, routines::cumulative},
      {ops::TopK::name, routines::top_k},
      {ops::ScatterElements::name, routines::scatter},
      {ops::ScatterNd::name, routines::scatter},
      {ops::NonZero::name, routines::nonzero},
      {ops::Unique::name, routines::unique},
      {ops::NonMaxSuppression::name, routines::non_max_suppression},
      {ops::ReadSizes::name, routines::read_sizes},
      {ops::Determinant::name, routines::determinant},
      {ops::Dft::name, routines::fourier_transform},
      {ops::RoiAlign::name, routines::roi_align},
      {ops::RoiPool::name, routines::roi_pool},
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

bool has_routine(const Op& op) {
  return methods().contains(op.name()) || op.as<ops::If>() || op.as<ops::Loop>() ||
         op.as<ops::While>();
}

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

std::vector<Way> routine_ways(const Node& node, const Target& target, const Backend& backend) {
  Method method = node.bodies.empty() ? methods().at(node.op.name())(node, target)
                                      : routines::control_flow(node, target, backend);
  return {{std::string(node.op.name()), [method = std::move(method)] { return method; }}};
}

}  // namespace offramp::cuda

#include "verify/tolerance.h"

#include <algorithm>

namespace offramp {
namespace {

double relative_tolerance(const Graph& graph) {
  double tolerance = 1e-4;
  for (const Node& node : graph.nodes()) {
    for (const Value* output : node.outputs) {
      if (output->dtype() == DType::Float16) tolerance = std::max(tolerance, 1e-2);
      if (output->dtype() == DType::BFloat16) tolerance = std::max(tolerance, 5e-2);
    }
    for (const auto& body : node.bodies) tolerance = std::max(tolerance, relative_tolerance(*body));
  }
  return tolerance;
}

}  // namespace

bool Tolerance::allows(const precision::Difference& difference, DType dtype) const {
  return difference.largest <= absolute + (is_float(dtype) ? relative * difference.magnitude : 0);
}

Tolerance default_tolerance(const Graph& graph) { return {1e-6, relative_tolerance(graph)}; }

}  // namespace offramp

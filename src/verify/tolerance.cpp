#include "verify/tolerance.h"

#include <algorithm>

#include "ops/quantization.h"

namespace offramp {
namespace {

double relative_tolerance(const Graph& graph) {
  double tolerance = 1e-4;
  for (const Node& node : graph.nodes()) {
    // A value near a tie may round to either code.
    if (node.op.as<ops::Quantize>()) {
      tolerance = std::max(tolerance, is_float(node.output()->dtype()) ? 0.15 : 0.05);
    }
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
  const bool is_rounded =
      is_float(dtype) || (has_codes && is_integer(dtype) && bit_width(dtype) <= 8);
  return difference.largest <= absolute + (is_rounded ? relative * difference.magnitude : 0);
}

Tolerance default_tolerance(const Graph& graph) {
  const auto quantizes = [](const Node& node) { return node.op.as<ops::Quantize>() != nullptr; };
  return {1e-6, relative_tolerance(graph), std::ranges::any_of(graph.nodes(), quantizes)};
}

}  // namespace offramp

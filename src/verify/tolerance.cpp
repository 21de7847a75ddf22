#include "verify/tolerance.h"

#include <algorithm>

#include "ops/quantization.h"
#include "precision/mode.h"

namespace offramp {

bool Tolerance::allows(const Difference& difference, DType dtype) const {
  const bool is_rounded =
      is_float(dtype) || (has_codes && is_integer(dtype) && bit_width(dtype) <= 8);
  return difference.largest <= absolute + (is_rounded ? relative * difference.magnitude : 0);
}

Tolerance default_tolerance(const Graph& graph) {
  const auto quantizes = [](const Node& node) { return node.op.as<ops::Quantize>() != nullptr; };
  return {1e-6, precision::tolerance_of(graph), std::ranges::any_of(graph.nodes(), quantizes)};
}

}  // namespace offramp

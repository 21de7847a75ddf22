#pragma once

#include <functional>

#include "ir/graph.h"

namespace offramp::precision {

/// Gives the outputs that a caller sees, on the host. Every call starts from the initial state.
using Runnable = std::function<NamedTensors(const NamedTensors&)>;

/// Makes a graph runnable.
using Evaluator = std::function<Runnable(const Graph&)>;

/// What lowering a precision needs of the compiler.
struct Workbench {
  /// Rounds every result to its type, which a back end may do or skip.
  Evaluator evaluator;

  /// Inputs to try a graph on when there are no samples, the most lifelike first.
  std::function<std::vector<NamedTensors>(const Graph&)> probes;

  /// Whether a convolution may read unsigned codes, which TensorRT 10 and 11 would dequantize.
  bool allows_unsigned = true;

  /// Whether any TensorRT may run it, which takes no zero points.
  bool is_for_tensorrt = false;
};

}  // namespace offramp::precision

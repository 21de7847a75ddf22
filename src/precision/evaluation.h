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
  Evaluator evaluator;  ///< Runs it wherever that is quickest.

  /// Rounds every result to its type. A GPU's fused kernels skip some of that, each in its own way.
  Evaluator strict_evaluator;

  /// Whether a convolution may read unsigned codes, which TensorRT 10 and 11 would dequantize.
  bool allows_unsigned = true;
};

/// A sample, and what the model makes of it in its own types.
struct Example {
  NamedTensors inputs;
  NamedTensors outputs;
};

}  // namespace offramp::precision

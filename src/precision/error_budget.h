#pragma once

#include "precision/evaluation.h"
#include "precision/examples.h"
#include "precision/layers.h"
#include "precision/policy.h"

namespace offramp::precision {

/// The bound of the option `max_error`, and the means to hold a graph against it.
struct ErrorBudget {
  double max_error = 0;
  const Examples& examples;
  const Evaluator& evaluator;
};

/// The largest relative error on the examples, or the first that breaks the budget.
double error_of(const Graph& graph, const ErrorBudget& budget);

/// Pins more nodes, until the graph is within the budget when it is narrowed to `dtype`.
void pin_sensitive_nodes(const Graph& graph, DType dtype, const ErrorBudget& budget,
                         Evidence& evidence);

/// Quantizes some layers of the graph, or of that narrowed.
using Quantizer = std::function<Graph(const Graph&, const LayerKeys&)>;

/// Takes the most sensitive layers out of `chosen`, until `narrowed` is within the budget with the
/// rest quantized. It must be so with none. `graph` is what was narrowed.
void spare_sensitive_layers(const Graph& graph, const Graph& narrowed, const Quantizer& quantize,
                            const ErrorBudget& budget, LayerKeys& chosen);

}  // namespace offramp::precision

#include "precision/steady_outputs.h"

#include <algorithm>

#include "ops/paged_attention.h"
#include "ops/quantization.h"
#include "ops/sorting.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/policy.h"
#include "precision/roles.h"
#include "runtime/signature.h"

namespace offramp::precision {
namespace {

/// Integers and flags that come of a layer's result, and all that they index. A float that is only
/// chosen or scaled by them, as in a leaky ReLU, is no decision.
ValueSet find_decided(const Graph& graph) {
  ValueSet learned;
  ValueSet decided;
  for (const Node& node : graph.nodes()) {
    const auto is_learned = [&](const Value* x) { return learned.contains(x); };
    if (!node.op.facts().is_layer && std::ranges::none_of(node.inputs, is_learned)) continue;
    learned.insert(node.outputs.begin(), node.outputs.end());
    const auto passes_on = [&](const Value* x) {
      const bool only_weighs = node.op.facts().is_elementwise || node.op.as<ops::Dequantize>();
      return decided.contains(x) && (is_float(x->dtype()) || !only_weighs);
    };
    const bool follows = std::ranges::any_of(node.inputs, passes_on);
    for (const Value* output : node.outputs) {
      if (follows || !is_float(output->dtype())) decided.insert(output);
    }
  }
  return decided;
}

Values results_of_layers(const Graph& graph) {
  Values results;
  for (const Node& node : graph.nodes()) {
    if (node.op.facts().is_layer) results.push_back(node.output());
  }
  return results;
}

/// Their places among those that a caller sees.
std::vector<std::size_t> outputs_among(const Graph& graph, const ValueSet& values) {
  const std::vector<std::size_t> positions = Signature(graph).output_positions();
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < positions.size(); ++index) {
    if (values.contains(graph.outputs()[positions[index]].value)) found.push_back(index);
  }
  return found;
}

}  // namespace

Evaluator without_paged_caches(const Graph& graph, Evaluator evaluator) {
  ValueSet caches;
  for (const Node& node : graph.nodes()) {
    if (node.op.as<ops::PagedAttention>()) caches.insert(node.input(ops::PagedAttention::kCache));
  }
  const std::vector<std::size_t> hidden = outputs_among(graph, caches);
  if (hidden.empty()) return evaluator;
  return [hidden, evaluator = std::move(evaluator)](const Graph& lowered) {
    return [hidden, run = evaluator(lowered)](const NamedTensors& inputs) {
      NamedTensors outputs = run(inputs);
      for (const std::size_t index : hidden) outputs[index].second = Tensor(DType::Float32, {0});
      return outputs;
    };
  };
}

Evaluator with_steady_outputs(const Graph& graph, Evaluator evaluator) {
  const ValueSet decided = find_decided(graph);
  const std::vector<std::size_t> unsteady = outputs_among(graph, decided);
  if (unsteady.empty()) return evaluator;

  // Lowering keeps the order of the layers, and the first one follows no decision.
  const Values results = results_of_layers(graph);
  std::size_t last = results.size() - 1;
  while (last > 0 && decided.contains(results[last])) --last;
  return [=, evaluator = std::move(evaluator)](const Graph& lowered) {
    Graph exposed = rewrite_outermost(lowered, keep_node);
    exposed.add_output("offramp steady result", results_of_layers(exposed).at(last));
    return [unsteady, run = evaluator(exposed)](const NamedTensors& inputs) {
      NamedTensors outputs = run(inputs);
      for (const std::size_t index : unsteady) outputs[index].second = Tensor(DType::Float32, {0});
      outputs[unsteady[0]].second = outputs.back().second;
      outputs.pop_back();
      return outputs;
    };
  };
}

}  // namespace offramp::precision

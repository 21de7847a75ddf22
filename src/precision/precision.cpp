#include "precision/precision.h"

#include "partition/forced.h"
#include "partition/report.h"
#include "precision/convert.h"
#include "precision/error_budget.h"
#include "precision/survey.h"
#include "support/files.h"
#include "support/log.h"

namespace offramp::precision {
namespace {

Calibration read_calibration(const std::string& path, const Graph& graph) {
  const Bytes text = map_file(path);
  Calibration calibration;
  try {
    calibration = parse_calibration(text.view());
  } catch (const Error& error) {
    fail("cannot use the calibration {}: {}", in_quotes(path), error.what());
  }
  if (!calibration.weights.empty() &&
      calibration.weights != digest_of_weights(find_layers(graph))) {
    log(LogLevel::Warning, "{} was made with other weights, so its ranges may not fit",
        in_quotes(path));
  }
  return calibration;
}

Report::Node entry_for(const Node& node, std::string reason) {
  Report::Node entry = report_entry(node);
  entry.reason = std::move(reason);
  return entry;
}

void quantize_layers(const Graph& graph, const Policy& policy, Recipes recipes,
                     const ErrorBudget& budget, Lowered& result) {
  const std::vector<Layer> layers = find_layers(graph);
  LayerKeys chosen;
  for (const Layer& layer : layers) {
    if (policy.kept.contains(layer.node)) recipes.refusals.emplace(layer.key, "it stays in fp32");
    if (!recipes.refusals.contains(layer.key)) chosen.insert(layer.key);
  }
  if (budget.max_error > 0) spare_sensitive_layers(graph, result.graph, recipes, budget, chosen);
  for (const Layer& layer : layers) {
    if (chosen.contains(layer.key)) continue;
    recipes.refusals.emplace(layer.key, "it is among the most sensitive, and max_error needs it");
    result.kept_in_float.push_back(entry_for(*layer.node, recipes.refusals.at(layer.key)));
  }
  result.graph = quantize(result.graph, recipes, chosen);
}

void warn_of_large_error(const Graph& graph, const Mode& mode, std::span<const Example> examples,
                         const Workbench& workbench) {
  if (examples.empty()) return;
  const double error = error_of(graph, {mode.tolerance, examples, workbench.evaluator});
  if (error <= mode.tolerance) return;
  log(LogLevel::Warning,
      "in {}, an output of the first sample is off by {:.2g} of its largest value\n"
      "  hint: max_error leaves the most sensitive layers in floats",
      mode.name, error);
}

}  // namespace

Lowered lower(Graph graph, const Options& options, const Workbench& workbench) {
  const Mode& mode = find_mode(options.precision);
  if (mode.floats == DType::Float32) return {std::move(graph)};

  Evidence evidence;
  warn_of_unmatched_pins(graph, options);
  for (const Node& node : graph.nodes()) {
    if (const Support free = check_not_pinned(node, options); !free) {
      evidence.pins[&node] = free.reason;
    }
  }
  std::optional<Calibration> calibration;
  if (!options.calibration.empty()) {
    add_overflows(graph, calibration.emplace(read_calibration(options.calibration, graph)),
                  evidence);
  }
  std::vector<Example> examples;
  if (!options.samples.empty()) {
    Calibration seen = survey(graph, options, workbench.evaluator, &examples);
    add_overflows(graph, seen, evidence);
    if (!calibration) calibration = std::move(seen);
  }
  if (options.max_error.value_or(0) > 0) {
    pin_sensitive_nodes(graph, mode.floats,
                        {options.max_error.value_or(0), examples, workbench.strict_evaluator}, evidence);
  }

  const Policy policy = choose_policy(graph, mode.floats, evidence);
  Lowered result = {narrow(graph, policy)};
  for (const Node& node : graph.nodes()) {
    if (policy.kept.contains(&node))
      result.kept_in_fp32.push_back(entry_for(node, policy.kept.at(&node)));
  }
  if (mode.codes) {
    quantize_layers(graph, policy,
                    make_recipes(graph, options, calibration ? &*calibration : nullptr, workbench),
                    {options.max_error.value_or(0), examples, workbench.evaluator}, result);
    if (options.max_error.value_or(0) == 0) warn_of_large_error(result.graph, mode, examples, workbench);
  }
  return result;
}

}  // namespace offramp::precision

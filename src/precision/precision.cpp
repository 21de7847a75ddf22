#include "precision/precision.h"

#include "partition/forced.h"
#include "partition/report.h"
#include "precision/convert.h"
#include "precision/error_budget.h"
#include "precision/overflow.h"
#include "precision/samples.h"
#include "tensor/elements.h"

namespace offramp::precision {
namespace {

void study_samples(const Graph& graph, DType dtype, const Options& options, const Backends& host,
                   Evidence& evidence) {
  std::vector<Example> examples;
  Interpreter interpreter(graph, host,
                          [&](const auto& step) { note_overflows(step, dtype, evidence); });
  for_each_sample(options.samples, graph, [&](const NamedTensors& batch) {
    NamedTensors outputs = interpreter.run(batch);
    if (options.max_error == 0) return;
    examples.push_back({batch, std::move(outputs)});
    for (auto& [name, tensor] : examples.back().inputs) tensor = copy_of(tensor);
  });
  if (options.max_error > 0) {
    pin_sensitive_nodes(graph, dtype, examples, options.max_error, host, evidence);
  }
}

}  // namespace

DType dtype_of_precision(std::string_view name) {
  if (name == "fp32") return DType::Float32;
  if (name == "fp16") return DType::Float16;
  if (name == "bf16") return DType::BFloat16;
  fail<OptionError>("precision is {}, but must be fp32, fp16 or bf16", in_quotes(name));
}

Lowered lower(Graph graph, const Options& options, const Backends& host) {
  const DType dtype = dtype_of_precision(options.precision);
  if (dtype == DType::Float32) return {std::move(graph)};

  Evidence evidence;
  warn_of_unmatched_pins(graph, options);
  for (const Node& node : graph.nodes()) {
    if (const Support free = check_not_pinned(node, options); !free) {
      evidence.pins[&node] = free.reason;
    }
  }
  if (!options.samples.empty()) study_samples(graph, dtype, options, host, evidence);

  const Policy policy = choose_policy(graph, dtype, evidence);
  Lowered result = {narrow(graph, policy)};
  for (const Node& node : graph.nodes()) {
    if (!policy.kept.contains(&node)) continue;
    result.kept_in_fp32.push_back(report_entry(node));
    result.kept_in_fp32.back().reason = policy.kept.at(&node);
  }
  return result;
}

}  // namespace offramp::precision

#include "compiler/fp32_twin.h"

#include "compiler/evaluator.h"
#include "ir/bodies.h"
#include "passes/passes.h"
#include "precision/convert.h"

namespace offramp {
namespace {

/// A graph with no state, whose one output is the verdict of `checked`.
Graph verdict_alone(const Graph& checked) {
  Graph result(checked.symbols());
  for (const Value* input : checked.inputs()) result.add_input(input->name, input->type);
  result.add_output("verdict", inline_body(result, checked, result.inputs()).back());
  return passes::remove_dead_code(result);
}

}  // namespace

Fp32Twin::Fp32Twin(const Options& options, functions::Functions functions)
    : options_{.backends = options.backends, .device = options.device, .threads = options.threads},
      functions_(std::move(functions)) {}

bool Fp32Twin::operator()(const std::shared_ptr<const Plan>& plan, const NamedTensors& inputs) {
  if (original_.lock() != plan) {
    twin_ = std::make_shared<Executor>(
        plan_for_trial(precision::widen(verdict_alone(*plan->graph)), options_, functions_),
        Executor::Settings{.threads = options_.threads,
                           .device = static_cast<int>(options_.device)});
    original_ = plan;
  }
  return *twin_->run(inputs).at(0).second.data<std::int32_t>() == 0;
}

}  // namespace offramp

#include "compiler/fp32_twin.h"

#include "compiler/pipeline.h"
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
    : options_{.reproducible = true, .device = options.device, .threads = options.threads},
      functions_(std::move(functions)) {}

bool Fp32Twin::operator()(const std::shared_ptr<const Plan>& plan, const NamedTensors& inputs) {
  if (original_.lock() != plan) {
    options_.backends = {"onednn"};
    if (plan->uses_gpu()) options_.backends.insert(options_.backends.begin(), "cuda");
    Lineup lineup = choose_backends(options_, Purpose::Build);
    lineup.functions = functions_;
    const Compilation compiled = compile_graph(precision::widen(verdict_alone(*plan->graph)),
                                               options_, lineup, {}, {.is_tentative = true});
    twin_ = std::make_shared<Executor>(
        compiled.plan, Executor::Settings{.threads = options_.threads,
                                          .device = static_cast<int>(options_.device)});
    original_ = plan;
  }
  return *twin_->run(inputs).at(0).second.data<std::int32_t>() == 0;
}

}  // namespace offramp

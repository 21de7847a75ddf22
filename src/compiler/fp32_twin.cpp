#include "compiler/fp32_twin.h"

#include <algorithm>
#include <cmath>

#include "compiler/evaluator.h"
#include "ir/bodies.h"
#include "passes/in_place/in_place.h"
#include "passes/passes.h"
#include "precision/convert.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// A graph with no state, which gives the caller's outputs of `checked` and then its verdict.
Graph with_plain_ports(const Graph& checked) {
  Graph result(checked.symbols());
  for (const Value* input : checked.inputs()) result.add_input(input->name, input->type);
  const Values results = inline_body(result, checked, result.inputs());
  const Signature signature(checked);
  for (const std::size_t output : signature.output_positions()) {
    result.add_output(checked.outputs()[output].name, results[output]);
  }
  result.add_output("verdict in fp32", results.back());
  return passes::remove_dead_code(passes::without_overwrites(result));
}

bool loses_a_finite_number(const Tensor& narrow, const Tensor& wide) {
  if (!is_float(narrow.dtype()) || narrow.shape() != wide.shape()) return false;
  return !std::ranges::equal(elements<float>(narrow), elements<float>(wide), [](float x, float y) {
    return std::isfinite(x) || !std::isfinite(y);
  });
}

}  // namespace

Fp32Twin::Fp32Twin(const Options& options, functions::Functions functions)
    : options_{.backends = options.backends, .device = options.device, .threads = options.threads},
      functions_(std::move(functions)) {}

bool Fp32Twin::operator()(const std::shared_ptr<const Plan>& plan, const NamedTensors& inputs,
                          const NamedTensors& outputs) {
  if (original_.lock() != plan) {
    twin_ = std::make_shared<Executor>(
        plan_for_trial(precision::widen(with_plain_ports(*plan->graph)), options_, functions_),
        Executor::Settings{.threads = options_.threads,
                           .device = static_cast<int>(options_.device)});
    original_ = plan;
  }
  const NamedTensors wide = twin_->run(inputs);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (loses_a_finite_number(outputs[index].second, wide[index].second)) return true;
  }
  return *wide.back().second.data<std::int32_t>() == 0;
}

}  // namespace offramp

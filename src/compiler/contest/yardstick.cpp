#include "compiler/contest/yardstick.h"

#include <algorithm>

#include "compiler/contest/seeded_inputs.h"
#include "compiler/contest/trial.h"
#include "compiler/evaluator.h"
#include "ir/bodies.h"
#include "ops/builder.h"
#include "ops/quantization.h"
#include "precision/convert.h"
#include "precision/mode.h"
#include "support/log.h"

namespace offramp {
namespace {

// The exact run of a float32 graph is only another order of the same sums.
constexpr double kHarmlessInFloat32 = 5e-4;

// Where activations are quantized, two right results differ by as much as the codes are coarse.
constexpr double kHarmlessInCodes = 0.2;

double harmless_error_in(const Graph& graph, const Options& options) {
  const auto quantizes = [](const Node& node) { return node.op.as<ops::Quantize>() != nullptr; };
  if (std::ranges::any_of(graph.nodes(), quantizes)) return kHarmlessInCodes;
  const double allowed = options.precision == "tf32" ? precision::find_mode("tf32").tolerance : 0;
  return std::max(kHarmlessInFloat32, std::max(allowed, precision::tolerance_of(graph)) / 2);
}

Axes channels_last(const Value* x) {
  Axes order = axes_between(0, x->rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// A graph of row-major values that reads and writes the same memory as a region with layouts.
Graph without_layouts(const Graph& graph) {
  Graph result(graph.symbols());
  Builder b(result);
  Values inputs;
  for (const Value* input : graph.inputs()) {
    const Value* x = result.add_input(input->name, input->type);
    if (input->layout == Layout::ChannelsLast) {
      const Axes order = channels_last(x);
      x = b.transpose(b.reshape(x, permuted(x->shape(), order)), inverse_order(order));
    }
    inputs.push_back(x);
  }
  const Values outputs = inline_body(result, graph, inputs);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const auto& [name, original] = graph.outputs()[index];
    const Value* y = outputs[index];
    if (original->layout == Layout::ChannelsLast) y = b.transpose(y, channels_last(y));
    result.add_output(name, y);
  }
  for (const State& state : graph.states()) result.add_state(state);
  return result;
}

}  // namespace

Yardstick make_yardstick(const Graph& graph, const Bindings& sizes, const NamedTensors& example,
                         const Options& options, Gpu& gpu,
                         const std::function<void()>& before_activating) {
  Yardstick yardstick = {sizes, {}, std::nullopt, harmless_error_in(graph, options)};
  try {
    yardstick.inputs = seeded_inputs(graph, sizes, example);
    const auto plan =
        plan_for_trial(precision::widen(without_layouts(graph)), options, {}, before_activating);
    const Trial trial(plan, yardstick.inputs,
                      {.gpu = plan->uses_gpu() ? &gpu : nullptr, .sizes = sizes});
    yardstick.expected = trial.outputs(Yardstick::kComparedElements);
  } catch (const std::exception& error) {
    log(LogLevel::Info, "there is no run in fp32 to judge the contest by: {}", error.what());
  }
  return yardstick;
}

}  // namespace offramp

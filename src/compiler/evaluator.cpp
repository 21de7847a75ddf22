#include "compiler/evaluator.h"

#include <algorithm>

#include "device/machine.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "precision/roles.h"
#include "runtime/executor.h"
#include "support/log.h"

namespace offramp {
namespace {

Options for_trials(const Options& given) {
  Options options;
  if (given.backends.empty() || std::ranges::any_of(given.backends, is_gpu_backend)) {
    options.backends = {"cuda"};
  }
  options.backends.emplace_back("onednn");
  options.reproducible = true;
  options.device = given.device;
  options.threads = given.threads;
  return options;
}

/// A fused kernel keeps 16-bit values in float32, unless their bits are asked for.
Graph rounding_every_result(const Graph& graph) {
  return rewrite(graph, [](Builder& b, const Node& node) -> std::optional<Values> {
    if (!is_one_of<ops::Unary, ops::Binary, ops::Cast>(node) && !node.op.facts().is_layer) {
      return std::nullopt;
    }
    const Value* result = b.graph().add_node(node).output();
    if (!is_float(result->dtype()) || bit_width(result->dtype()) != 16) return Values{result};
    const Value* bits = b.call(ops::BitCast{DType::Int16}, {result});
    return Values{b.call(ops::BitCast{result->dtype()}, {bits})};
  });
}

std::shared_ptr<const Plan> rounding_plan(const Graph& graph, const Options& given,
                                          const functions::Functions& functions) {
  if (!choose_backends(for_trials(given), Purpose::Build).has_gpu_backend()) {
    return plan_for_trial(graph, given, functions);
  }
  try {
    return plan_for_trial(rounding_every_result(graph), given, functions);
  } catch (const OutOfMemory& error) {
    // The GPU may have room for the model only once it is lowered.
    log(LogLevel::Info, "the trial runs on the CPU: {}", error.what());
    Options on_host = given;
    on_host.backends = {"onednn"};
    return plan_for_trial(graph, on_host, functions);
  }
}

}  // namespace

std::shared_ptr<const Plan> plan_for_trial(const Graph& graph, const Options& given,
                                           const functions::Functions& functions) {
  const Options options = for_trials(given);
  Lineup lineup = choose_backends(options, Purpose::Build);
  lineup.functions = functions;
  return compile_graph(graph, options, lineup, {}, {.is_tentative = true}).plan;
}

std::shared_ptr<const Plan> plan_for_one_call(const Graph& graph, const Bindings& sizes,
                                              const Options& given,
                                              std::function<void()> before_activating) {
  const Options options = for_trials(given);
  CompileContext context;
  context.profiles = {{sizes, sizes, sizes}};
  return GraphCompiler(graph, options, {.context = context, .is_unchecked = true})
      .compile(choose_backends(options, Purpose::Build),
               {.before_activating = std::move(before_activating), .is_tentative = true})
      .plan;
}

precision::Evaluator evaluator_for(const Options& given, const functions::Functions& functions) {
  return [options = for_trials(given), functions](const Graph& graph) {
    const auto executor =
        std::make_shared<Executor>(rounding_plan(graph, options, functions),
                                   Executor::Settings{.threads = options.threads,
                                                      .freezes_state = true,
                                                      .device = static_cast<int>(options.device)});
    return [executor](const NamedTensors& inputs) { return executor->run(inputs); };
  };
}

}  // namespace offramp

#include "compiler/contest/yardstick.h"

#include <algorithm>

#include "compiler/contest/seeded_inputs.h"
#include "compiler/contest/trial.h"
#include "compiler/evaluator.h"
#include "ops/quantization.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "precision/convert.h"
#include "precision/mode.h"
#include "support/log.h"
#include "support/progress.h"

namespace offramp {
namespace {

// The exact run of a float32 graph is only another order of the same sums.
constexpr double kHarmlessInFloat32 = 5e-4;

// Where activations are quantized, two right results differ by as much as the codes are coarse.
constexpr double kHarmlessInCodes = 0.2;

constexpr std::int64_t kLeastLifted = 1 << 16;

double harmless_error_in(const Graph& graph, const Options& options) {
  const auto quantizes = [](const Node& node) { return node.op.as<ops::Quantize>() != nullptr; };
  if (std::ranges::any_of(graph.nodes(), quantizes)) return kHarmlessInCodes;
  const double allowed = options.precision == "tf32" ? precision::find_mode("tf32").tolerance : 0;
  return std::max(kHarmlessInFloat32, std::max(allowed, precision::tolerance_of(graph)) / 2);
}

/// Widening a constant would copy it on the host. As an input it is widened where it is used.
Graph with_weights_as_inputs(const Graph& graph, NamedTensors& inputs) {
  std::map<const Value*, const Value*> lifted;
  return passes::remove_dead_code(
      rewrite_outermost(graph, [&](Builder& b, const Node& node, const Node&) {
        Node copy = node;
        for (const Value*& x : copy.inputs) {
          const bool is_narrow = is_float(x->dtype()) && bit_width(x->dtype()) == 16;
          if (!x->constant || !is_narrow || x->constant->tensor.element_count() < kLeastLifted)
            continue;
          if (!lifted.contains(x)) {
            inputs.emplace_back(fmt::format("the weight {}", inputs.size()), x->constant->tensor);
            lifted[x] = b.graph().add_input(inputs.back().first, x->type);
          }
          x = lifted.at(x);
        }
        if (copy.inputs == node.inputs) return std::optional<Values>();
        return std::optional(b.graph().add_node(std::move(copy)).outputs);
      }));
}

}  // namespace

Yardstick make_yardstick(const Graph& graph, Course course, const NamedTensors& example,
                         const Options& options) {
  Yardstick yardstick = {.graph = &graph,
                         .course = std::move(course),
                         .harmless_error = harmless_error_in(graph, options)};
  try {
    yardstick.inputs = seeded_inputs(graph, yardstick.course.sizes[0], example);
  } catch (const std::exception& error) {
    log(LogLevel::Info, "there are no inputs to hold a contest on: {}", error.what());
  }
  return yardstick;
}

void run_exactly(Yardstick& yardstick, const Options& options, Gpu& gpu,
                 const std::function<void()>& await_gpu) {
  try {
    NamedTensors inputs = yardstick.inputs;
    const Graph wide = precision::widen(with_weights_as_inputs(*yardstick.graph, inputs));
    const auto plan = plan_for_one_call(wide, yardstick.course.sizes[0], options, await_gpu);
    const Progress progress("running in fp32");
    const Trial trial(plan, std::move(inputs), {.gpu = plan->uses_gpu() ? &gpu : nullptr});
    yardstick.expected = trial.outputs(Yardstick::kComparedElements);
  } catch (const std::exception& error) {
    log(LogLevel::Info, "there is no run in fp32 to judge the contest by: {}", error.what());
  }
}

}  // namespace offramp

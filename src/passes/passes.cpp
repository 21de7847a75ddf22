#include "passes/passes.h"

#include <algorithm>
#include <array>

#include "fold/constants.h"
#include "fold/meter.h"
#include "fold/sizes.h"
#include "ir/verify.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "passes/constant_sizes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "passes/selection.h"
#include "support/log.h"

namespace offramp::passes {
namespace {

template <Graph (*Run)(const Graph&)>
Graph plain(const Graph& graph, const Options& /*options*/) {
  return Run(graph);
}

bool is_root(const Node& node) { return is<ops::Unary>(node, ops::UnaryKind::Sqrt); }

bool is_curve(const Node& node) {
  return is<ops::Unary>(node, ops::UnaryKind::Erf) || is<ops::Unary>(node, ops::UnaryKind::Tanh) ||
         is_one_of<ops::Gelu>(node);
}

bool has_work(const Pass& pass, const Graph& graph) {
  const auto has_work_in = [&](const auto& body) { return has_work(pass, *body); };
  return pass.concerns == nullptr || std::ranges::any_of(graph.nodes(), [&](const Node& node) {
           return pass.concerns(node) || std::ranges::any_of(node.bodies, has_work_in);
         });
}

/// `held` is the size of the graph's constants, when they were last counted.
Graph run_pass(const Pass& pass, Graph graph, const Options& options, FoldingMeter& meter,
               std::size_t& held) {
  do {
    meter.start_round(held);
    const std::size_t requirements = graph.symbols().requirements().size();
    graph = pass.run(graph, options);
    // Rebuilding also frees the constants that were folded, and restates sizes in narrowed ranges.
    const bool has_narrowed = graph.symbols().requirements().size() != requirements;
    if (meter.has_folded() || has_narrowed || may_have_dead_code(graph))
      graph = remove_dead_code(graph);
    if (meter.has_deferred()) held = constant_bytes(graph);
  } while (meter.has_deferred());
  try {
    verify(graph);
  } catch (const Error& error) {
    fail("internal error: the pass {} broke the graph: {}", pass.name, error.what());
  }
  log(LogLevel::Debug, "{} after {}", counted(graph.nodes().size(), "node"), pass.name);
  return graph;
}

Graph run_list(Graph graph, const Options& options, const Observer& observe) {
  graph = remove_dead_code(graph);
  refuse_huge_constants(graph);
  std::size_t held = constant_bytes(graph);
  FoldingMeter meter(held);
  for (const Pass& pass : pass_list()) {
    if (has_work(pass, graph)) graph = run_pass(pass, std::move(graph), options, meter, held);
    if (observe) observe(pass.name, graph);
  }
  return graph;
}

}  // namespace

Graph fold(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node) {
    const std::optional<Values> sizes = fold_sizes(builder, node);
    return sizes || FoldingMeter::defers() ? sizes : fold_constants(builder, node);
  });
}

Graph decompose(const Graph& graph, const Choice& wanted, const Options& options) {
  bool changed = false;
  Rule rule = [&](Builder& builder, const Node& node,
                  const Node& original) -> std::optional<Values> {
    if (!node.op.is_composite() || !wanted(original, builder.symbols())) return std::nullopt;
    changed = true;
    builder.set_source(source_of_parts(original, options));
    return node.op.decompose(builder, node.inputs);
  };
  Graph result = rewrite(graph, Rewrite{[&](const Graph&) { return rule; }});
  if (!changed) return result;
  const FoldingMeter meter(constant_bytes(result));
  return decompose(remove_dead_code(fold(result)), wanted, options);
}

std::span<const Pass> pass_list() {
  static constexpr auto kPasses = std::to_array<Pass>({
      {"unify_sizes", plain<unify_sizes>},
      {"fold_high_ranks", plain<fold_high_ranks>, has_high_rank},
      {"find_linear_layers", find_linear_layers, is_one_of<ops::MatMul>},
      {"fold", plain<fold>},
      {"fold_batch_norm", fold_batch_norm, is_one_of<ops::BatchNorm>},
      {"simplify_arithmetic", plain<simplify_arithmetic>},
      {"simplify_movement", plain<simplify_movement>},
      {"remove_common_subexpressions", plain<remove_common_subexpressions>},
      {"recognize_norms", recognize_norms, is_root},
      {"absorb_into_norms", absorb_into_norms, is_one_of<ops::LayerNorm, ops::RmsNorm>},
      {"recognize_gelu", recognize_gelu, is_curve},
      {"recognize_attention", recognize_attention, is_one_of<ops::Softmax>},
      {"simplify_attention", simplify_attention, is_one_of<ops::Attention>},
      {"simplify_movement", plain<simplify_movement>},
      {"remove_common_subexpressions", plain<remove_common_subexpressions>},
      {"merge_products", merge_products, is_product_by_weight},
      {"split_heads_together", plain<split_heads_together>, is_one_of<ops::Slice>},
  });
  return kPasses;
}

Graph optimize(Graph graph, const Options& options, const Observer& observe) {
  // Constants are folded first, at their full width.
  graph = run_list(std::move(graph), options, observe);
  if (options.truncate_double) {
    graph = run_list(truncate(graph, DType::Float64, DType::Float32), options, observe);
  }
  if (options.truncate_long) {
    graph = run_list(truncate(graph, DType::Int64, DType::Int32), options, observe);
  }
  return graph;
}

}  // namespace offramp::passes

#include "passes/passes.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "fold/constants.h"
#include "fold/meter.h"
#include "fold/sizes.h"
#include "ir/verify.h"
#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/constant_sizes.h"
#include "passes/experts/experts.h"
#include "passes/packed_weights/packed_weights.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "passes/selection.h"
#include "passes/sparse_products.h"
#include "support/log.h"

namespace offramp::passes {
namespace {

template <Graph (*Run)(const Graph&)>
Graph plain(const Graph& graph, const Options& /*options*/) {
  return Run(graph);
}

bool is_curve(const Node& node) {
  return is<ops::Unary>(node, ops::UnaryKind::Erf) || is<ops::Unary>(node, ops::UnaryKind::Tanh) ||
         is_one_of<ops::Gelu>(node);
}

void verify_after(std::string_view stage, const Graph& graph) {
  try {
    verify(graph);
  } catch (const Error& error) {
    fail("internal error: {} broke the graph: {}", stage, error.what());
  }
}

/// `held` is the size of the graph's constants, when they were last counted.
Graph run_pass(const Pass& pass, Graph graph, const Options& options, FoldingMeter& meter,
               std::size_t& held) {
  do {
    meter.start_round(held);
    const std::size_t requirements = graph.symbols().requirements().size();
    Graph result = pass.run(graph, options);
    if (result.shares_nodes_with(graph)) break;
    graph = std::move(result);
    graph = remove_dead_code(graph);
    if (graph.symbols().requirements().size() != requirements) graph = restated(graph);
    verify_after(fmt::format("the pass {}", pass.name), graph);
    if (meter.has_deferred()) held = constant_bytes(graph);
  } while (meter.has_deferred());
  log(LogLevel::Debug, "{} after {}", counted(graph.nodes().size(), "node"), pass.name);
  return graph;
}

Graph run_list(Graph graph, const Options& options, const Observer& observe) {
  graph = remove_dead_code(graph);
  verify_after("an earlier stage", graph);
  refuse_huge_constants(graph);
  std::size_t held = constant_bytes(graph);
  FoldingMeter meter(held);
  for (const Pass& pass : pass_list()) {
    if (pass.concerns == nullptr || any_node(graph, pass.concerns)) {
      graph = run_pass(pass, std::move(graph), options, meter, held);
    }
    if (observe) observe(pass.name, graph);
  }
  return graph;
}

void choose(const Graph& graph, const Choice& wanted, std::unordered_set<const Node*>& chosen) {
  for (const Node& node : graph.nodes()) {
    for (const auto& body : node.bodies) choose(*body, wanted, chosen);
    if (node.op.is_composite() && wanted(node, graph.symbols())) chosen.insert(&node);
  }
}

}  // namespace

Graph fold(const Graph& graph) {
  const auto may_fold = [](const Node& node) {
    return may_fold_sizes(node) ||
           std::ranges::all_of(node.inputs, [](const Value* x) { return x->constant.has_value(); });
  };
  if (!any_node(graph, may_fold)) return graph.share();
  return rewrite(graph, [](Builder& builder, const Node& node) {
    const std::optional<Values> sizes = fold_sizes(builder, node);
    return sizes || FoldingMeter::defers() ? sizes : fold_constants(builder, node);
  });
}

Graph decompose(const Graph& graph, const Choice& wanted, const Options& options) {
  std::unordered_set<const Node*> chosen;
  choose(graph, wanted, chosen);
  if (chosen.empty()) return restated(graph);
  Rule rule = [&](Builder& builder, const Node& node,
                  const Node& original) -> std::optional<Values> {
    if (!chosen.contains(&original)) return std::nullopt;
    builder.set_source(source_of_parts(original, options));
    return node.op.decompose(builder, node.inputs);
  };
  const Graph result = rewrite(graph, Rewrite{[&](const Graph&) { return rule; }});
  const FoldingMeter meter(constant_bytes(result));
  return decompose(remove_dead_code(fold(result)), wanted, options);
}

std::span<const Pass> pass_list() {
  static constexpr auto kPasses = std::to_array<Pass>({
      {"unify_sizes", plain<unify_sizes>},
      {"fold_high_ranks", plain<fold_high_ranks>, has_high_rank},
      {"keep_weights_packed", keep_weights_packed, may_decode},
      {"find_linear_layers", find_linear_layers, is_one_of<ops::Transpose, ops::Gather>},
      {"fold", plain<fold>},
      {"multiply_sparsely", plain<multiply_sparsely>, has_sparse_operand},
      {"fold_batch_norm", fold_batch_norm},
      {"simplify_arithmetic", plain<simplify_arithmetic>},
      {"simplify_movement", plain<simplify_movement>},
      {"remove_common_subexpressions", plain<remove_common_subexpressions>},
      {"route_experts", route_experts, may_pick_experts},
      {"recognize_norms", recognize_norms},
      {"absorb_into_norms", absorb_into_norms},
      {"recognize_gelu", recognize_gelu, is_curve},
      {"recognize_attention", recognize_attention},
      {"simplify_attention", simplify_attention},
      {"simplify_movement", plain<simplify_movement>},
      {"remove_common_subexpressions", plain<remove_common_subexpressions>},
      {"find_key_ranges", find_key_ranges},
      {"merge_products", merge_products, is_one_of<ops::MatMul, ops::Linear>},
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

#include "ops/experts.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/matrix.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/stored_weights.h"
#include "backends/routing.h"

namespace offramp::onednn {
namespace {

/// Each chosen expert's rows are put side by side, for one product.
struct Experts {
  View input, weights, choice, result;
  View rows, sums;                      ///< Room for all pairs.
  std::optional<StoredWeights> stored;  ///< If so, `weights` is only their shape.

  void run(const Memory& memory) const {
    const std::int64_t columns = weights.shape[1];
    const std::int64_t depth = weights.shape[2];
    const std::int64_t pairs_per_row = choice.shape[1] / input.shape[1];
    const auto routes =
        pairs_by_expert(std::span<const float>(memory[choice], choice.count()), weights.shape[0]);
    for (std::int64_t expert = 0; expert < weights.shape[0]; ++expert) {
      const Dims& pairs = routes[expert];
      if (pairs.empty()) continue;
      float* row = memory[rows];
      for (const std::int64_t pair : pairs) {
        row = std::copy_n(memory[input] + pair / pairs_per_row * depth, depth, row);
      }
      if (stored) {
        stored->multiply(memory[rows], std::ssize(pairs), expert * columns, columns, memory[sums]);
      } else {
        multiply({memory[rows], depth}, {memory[weights] + expert * columns * depth, depth}, true,
                 {memory[sums], columns}, std::ssize(pairs), columns, depth, 1);
      }
      for (std::int64_t place = 0; place < std::ssize(pairs); ++place) {
        std::copy_n(memory[sums] + place * columns, columns,
                    memory[result] + pairs[place] * columns);
      }
    }
  }
};

void add(const ops::RoutedLinear& /*op*/, const Node& node, Planner& planner) {
  Plan& plan = planner.plan();
  const Dims shape = planner.shape(node.output());
  const std::int64_t depth = planner.shape(node.input(0))[2];
  if (depth == 0) return planner.define(node.output(), zeros(plan, shape));
  const auto operand = [&](std::size_t index) {
    return arranged(plan, planner.view(node.input(index)));
  };
  const auto stored = StoredWeights::of(node.input(1));
  const Experts experts = {.input = operand(0),
                           .weights = stored ? plan.constant(*stored->codes) : operand(1),
                           .choice = operand(2),
                           .result = plan.allocate(shape),
                           .rows = plan.allocate({shape[0], shape[1], depth}),
                           .sums = plan.allocate(shape),
                           .stored = stored};
  plan.add(
      {experts.input, experts.weights, experts.choice, experts.result, experts.rows, experts.sums},
      [experts](const Memory& memory) { experts.run(memory); });
  planner.define_rounded(node.output(), experts.result);
}

}  // namespace

void define_experts(Operators& table) { table.define<ops::RoutedLinear>(gives_floats, add); }

}  // namespace offramp::onednn

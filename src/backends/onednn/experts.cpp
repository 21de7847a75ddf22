#include "ops/experts.h"

#include <variant>

#include "backends/onednn/copy.h"
#include "backends/onednn/lent_weights.h"
#include "backends/onednn/matrix.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/stored_weights.h"
#include "backends/routing.h"

namespace offramp::onednn {
namespace {

/// Each chosen expert's rows are put side by side, for one product.
struct Experts {
  Dims shape;  ///< Of the weights.
  std::variant<StoredWeights, LentWeights, View> weights;
  View input, choice, result;
  View rows, sums;  ///< Room for all pairs.

  void run(const Memory& memory) const {
    const std::int64_t columns = shape[1];
    const std::int64_t depth = shape[2];
    const std::int64_t pairs_per_row = choice.shape[1] / input.shape[1];
    const auto routes =
        pairs_by_expert(std::span<const float>(memory[choice], choice.count()), shape[0]);
    for (std::int64_t expert = 0; expert < shape[0]; ++expert) {
      const Dims& pairs = routes[expert];
      if (pairs.empty()) continue;
      float* row = memory[rows];
      for (const std::int64_t pair : pairs) {
        row = std::copy_n(memory[input] + pair / pairs_per_row * depth, depth, row);
      }
      if (const auto* stored = std::get_if<StoredWeights>(&weights)) {
        stored->multiply(memory[rows], std::ssize(pairs), expert * columns, columns, memory[sums]);
      } else if (const auto* lent = std::get_if<LentWeights>(&weights)) {
        lent->multiply(memory, memory[rows], std::ssize(pairs), expert * columns, columns,
                       memory[sums]);
      } else {
        float* own = memory[std::get<View>(weights)] + expert * columns * depth;
        multiply({memory[rows], depth}, {own, depth}, true, {memory[sums], columns},
                 std::ssize(pairs), columns, depth, 1);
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
  std::vector<View> touched;
  const auto use = [&](const View& view) { return touched.emplace_back(view); };
  const auto operand = [&](std::size_t index) {
    return use(arranged(plan, planner.view(node.input(index))));
  };
  const auto weights = [&]() -> decltype(Experts::weights) {
    if (const auto stored = StoredWeights::read_by(node)) return *stored;
    const auto lent = LentWeights::of(node.input(1), planner);
    if (!lent) return operand(1);
    use(lent->view);
    return *lent;
  };
  const Experts experts = {.shape = planner.shape(node.input(1)),
                           .weights = weights(),
                           .input = operand(0),
                           .choice = operand(2),
                           .result = use(plan.allocate(shape)),
                           .rows = use(plan.allocate({shape[0], shape[1], depth})),
                           .sums = use(plan.allocate(shape))};
  plan.add(touched, [experts](const Memory& memory) { experts.run(memory); });
  planner.define_rounded(node.output(), experts.result);
}

}  // namespace

void define_experts(Operators& table) { table.define<ops::RoutedLinear>(gives_floats, add); }

}  // namespace offramp::onednn

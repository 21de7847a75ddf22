#include <algorithm>

#include "ops/experts.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/experts/experts.h"
#include "passes/patterns.h"
#include "passes/replace.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)

// A long table of small matrices, such as rotations, is better gathered.
constexpr std::int64_t kMaxExperts = 1024;
constexpr std::int64_t kLeastExtent = 8;

bool holds_experts(const Value* table) {
  if (table->rank() != 3 || !is_static(table->shape())) return false;
  const Dims shape = evaluate(table->shape());
  return shape[0] <= kMaxExperts && std::min(shape[1], shape[2]) >= kLeastExtent;
}

/// Gathered matrices, perhaps with their axes in another order.
struct Picked {
  const Node* gather = nullptr;
  Shape shape;  ///< Before any transpose, and without extents of 1.
  Axes order;

  static std::optional<Picked> in(const Value* x) {
    if (!is_computable_float(x)) return std::nullopt;
    // One cast, as autocast leaves it, may move to a table that is constant.
    bool is_cast = false;
    const auto before_idle_steps = [&](const Value* y) {
      y = before_reshapes(y);
      if (is_cast || !produced_by<ops::Cast>(y)) return y;
      is_cast = true;
      return before_reshapes(y->producer->input(0));
    };
    x = before_idle_steps(x);
    const auto* transpose = produced_by<ops::Transpose>(x);
    if (transpose != nullptr) x = x->producer->input(0);
    const Value* source = before_idle_steps(x);
    const auto* gather = produced_by<ops::Gather>(source);
    if (gather == nullptr || gather->axis != 0) return std::nullopt;
    const Value* table = source->producer->input(0);
    if (!holds_experts(table) || (is_cast && !table->constant)) return std::nullopt;
    Picked picked = {source->producer, x->shape(), {}};
    for (const std::int64_t axis : transpose ? transpose->order : axes_between(0, x->rank())) {
      const auto ones = std::count(x->shape().begin(), x->shape().begin() + axis, 1);
      if (x->shape()[axis] != 1) picked.order.push_back(axis - ones);
    }
    std::erase(picked.shape, 1);
    return picked;
  }

  const Value* table() const { return gather->input(0); }

  /// Whether that axis of the table alone has moved, to where its elements lie `stride` apart.
  bool lies_at(std::int64_t table_axis, const Size& stride) const {
    const std::int64_t count = 3 - table_axis;
    if (std::ssize(shape) < count || !end_alike(shape, table()->shape(), count)) return false;
    Axes others = order;
    const auto after = others.erase(std::ranges::find(others, std::ssize(shape) - count));
    return std::ranges::is_sorted(others) &&
           product(permuted(shape, Axes(after, others.end()))) == stride;
  }
};

/// Each of a batch of vectors, times one gathered matrix or several side by side.
template <bool kWeightsFirst>
struct GatheredProduct : Replacement {
  std::optional<Picked> picked = std::nullopt;
  const Value* matrices = nullptr;
  const Value* vectors = nullptr;

  Pattern pattern() {
    const Pattern weights = any(matrices) && where([this](const Value* x) {
                              return (picked = Picked::in(x)).has_value();
                            });
    const auto is_vector = [](const Value* x) {
      return x->shape().end()[kWeightsFirst ? -1 : -2] == 1;
    };
    const Pattern input = any(vectors) && where(is_vector);
    return kWeightsFirst ? op<ops::MatMul>(weights, input) : op<ops::MatMul>(input, weights);
  }

  const Value* replace(Builder& b, const Value* matched) const {
    const Picked& found = picked.value();
    const Size depth = matrices->shape().end()[kWeightsFirst ? -1 : -2];
    const Size width = matrices->shape().end()[kWeightsFirst ? -2 : -1];
    if (!std::equal(matched->shape().begin(), matched->shape().end() - 2,
                    matrices->shape().begin())) {
      return nullptr;
    }
    for (const std::int64_t axis : {2, 1}) {
      const Size columns = found.table()->shape()[3 - axis];
      const Size chosen = floor_div(width, columns);
      if (found.table()->shape()[axis] != depth || chosen * columns != width ||
          !found.lies_at(axis, kWeightsFirst ? 1 : width)) {
        continue;
      }
      Shape stretched = matched->shape();
      std::copy(vectors->shape().end() - 2, vectors->shape().end(), stretched.end() - 2);
      const Size tokens = product({stretched.begin(), stretched.end() - 2});
      const Values operands = {b.reshape(b.broadcast(vectors, stretched), {tokens, 1, depth}),
                               b.swap_axes(b.cast(found.table(), matched->dtype()), axis, 2),
                               b.reshape(choice_of(b, *found.gather), {tokens, chosen})};
      return b.reshape(b.call(ops::RoutedLinear(), operands), matched->shape());
    }
    return nullptr;
  }

  static const Value* choice_of(Builder& b, const Node& gather) {
    const Value* choice = gather.input(1);
    if (!gather.op.as<ops::Gather>()->wraps) return choice;
    const Value* experts = b.sizes({gather.input(0)->shape()[0]}, {}, choice->dtype());
    return b.select(b.less(choice, 0), b.add(choice, experts), choice);
  }
};

}  // namespace

Graph recognize_gathered_experts(const Graph& graph, const Options& options) {
  return replace_matches<GatheredProduct<false>, GatheredProduct<true>>(graph, options);
}

}  // namespace offramp::passes

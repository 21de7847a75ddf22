#include "passes/scores.h"

#include <cmath>

#include "ops/activation.h"
#include "ops/linear.h"
#include "passes/masks.h"

namespace offramp::passes {
namespace {

using ops::BinaryKind;
using ops::ReduceKind;
using ops::UnaryKind;

constexpr int kMaxSteps = 32;

/// Whether `x` says of each row of `scores` that all of it is minus infinity.
bool finds_blind_rows(const Value* x, const Value* scores) {
  const auto negated = [](const Value* value) -> const Value* {
    const Node* node = made_by<ops::Unary>(value, UnaryKind::Not);
    return node != nullptr ? node->input(0) : nullptr;
  };
  const Value* any = negated(x);
  const Node* reduce = any != nullptr ? made_by<ops::Reduce>(any, ReduceKind::Max)
                                      : made_by<ops::Reduce>(x, ReduceKind::Min);
  if (reduce == nullptr || reduce->op.as<ops::Reduce>()->axes != Axes{scores->rank() - 1}) {
    return false;
  }
  const Value* hidden = any != nullptr ? negated(reduce->input(0)) : reduce->input(0);
  const Node* test = hidden ? made_by<ops::Compare>(hidden, ops::CompareKind::Equal) : nullptr;
  return test != nullptr && test->input(0) == scores && number(test->input(1)) == -INFINITY;
}

class ScoreReader {
 public:
  ScoreReader(const Readers& readers, DType dtype) : readers_(readers), dtype_(dtype) {}

  std::optional<Scores> weights(const Value* x) {
    x = skip(x);
    if (x == nullptr) return std::nullopt;
    ops::Guard guard = ops::Guard::None;
    if (produced_by<ops::Select>(x)) {
      const Values& in = x->producer->inputs;
      if (number(in[1]) != 0 || !produced_by<ops::Softmax>(in[2])) return std::nullopt;
      x = in[2];
      const Node* test = made_by<ops::Unary>(in[0], UnaryKind::IsNan);
      if (test != nullptr && test->input(0) == x) {
        read_by_guard_ = x;
        guard = ops::Guard::NanRows;
      } else if (finds_blind_rows(in[0], x->producer->input(0))) {
        read_by_guard_ = x->producer->input(0);
        guard = ops::Guard::BlindRows;
      } else {
        return std::nullopt;
      }
      if (!is_private(in[0]) || !is_private(x)) return std::nullopt;
    }
    const auto* softmax = produced_by<ops::Softmax>(x);
    if (softmax == nullptr || softmax->axis != x->rank() - 1) return std::nullopt;
    std::optional<Scores> scores = masked(x->producer->input(0));
    if (scores) scores->guard = guard;
    return scores;
  }

 private:
  bool is_private(const Value* x) const {
    return readers_.count(x) <= (x == read_by_guard_ ? 2 : 1);
  }

  /// Looks through reshapes that keep each matrix, and casts that keep the operands' precision.
  /// Null unless it ends at the result of a node that nothing else reads.
  const Value* skip(const Value* x) {
    while (steps_left_-- > 0 && x->producer != nullptr && is_private(x) &&
           holds_all_of(x->dtype(), dtype_)) {
      if (!keeps_matrices(x) && !produced_by<ops::Cast>(x)) return x;
      x = x->producer->input(0);
    }
    return nullptr;
  }

  std::optional<Scores> masked(const Value* x) {
    x = skip(x);
    if (x == nullptr) return std::nullopt;
    const Node& node = *x->producer;
    const auto through = [&](const Value* inner, const MaskStep& step) {
      std::optional<Scores> scores = inner->shape() == x->shape() ? masked(inner) : std::nullopt;
      if (scores) scores->masks.push_back(step);
      return scores;
    };
    if (is<ops::Binary>(node, BinaryKind::Add)) {
      const std::optional<Scores> scores = through(node.input(0), {node.input(1), x->shape()});
      return scores ? scores : through(node.input(1), {node.input(0), x->shape()});
    }
    if (node.op.as<ops::Select>()) {
      const bool hides_where_true = number(node.input(1)).has_value();
      const std::optional<double> fill = number(node.input(hides_where_true ? 1 : 2));
      if (!fill || !(*fill <= kHidingBias)) return std::nullopt;
      return through(node.input(hides_where_true ? 2 : 1),
                     {node.input(0), x->shape(), fill, hides_where_true});
    }
    return scaled(x);
  }

  std::optional<Scores> scaled(const Value* x) {
    double factor = 1;
    for (x = skip(x); x != nullptr; x = skip(x)) {
      const std::optional<Scaled> step = as_scaled(x);
      if (!step) break;
      factor *= step->factor;
      x = step->operand;
    }
    if (x == nullptr) return std::nullopt;
    if (x->producer->op.as<ops::MatMul>()) return Scores{x->producer, factor};
    if (!is<ops::Unary>(*x->producer, UnaryKind::Tanh) || !is_usable_scale(factor)) {
      return std::nullopt;
    }
    // cap * tanh(s * scale) is cap * tanh(s * (scale * cap) / cap).
    const std::optional<Scores> inner = scaled(x->producer->input(0));
    if (!inner || inner->softcap != 0) return std::nullopt;
    return Scores{inner->product, inner->scale * factor, factor};
  }

  const Readers& readers_;
  DType dtype_;
  const Value* read_by_guard_ = nullptr;
  int steps_left_ = kMaxSteps;
};

}  // namespace

std::optional<Scores> read_scores(const Value* weights, const Readers& readers) {
  const std::optional<Scores> scores = ScoreReader(readers, weights->dtype()).weights(weights);
  if (!scores || !is_usable_scale(scores->scale)) return std::nullopt;
  const auto is_as_narrow = [&](const Value* x) {
    return holds_all_of(weights->dtype(), before_widening(x)->dtype());
  };
  return std::ranges::all_of(scores->product->inputs, is_as_narrow) ? scores : std::nullopt;
}

}  // namespace offramp::passes

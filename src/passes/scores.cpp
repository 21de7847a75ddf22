#include "passes/scores.h"

#include <cmath>

#include "ops/activation.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "passes/masks.h"
#include "passes/patterns.h"

namespace offramp::passes {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace)
using ops::BinaryKind;
using ops::ReduceKind;
using ops::UnaryKind;

constexpr int kMaxSteps = 40;

/// Whether `x` says of each row of `scores` that all of it is minus infinity.
bool finds_blind_rows(const Value* x, const Value* scores) {
  Axes axes;
  const Pattern hidden = compare(ops::CompareKind::Equal, exactly(scores), equals(-INFINITY));
  const Pattern sees_any = reduce(ReduceKind::Max, axes, unary(UnaryKind::Not, hidden));
  const Pattern blind = unary(UnaryKind::Not, sees_any) || reduce(ReduceKind::Min, axes, hidden);
  return blind(x) && axes == Axes{scores->rank() - 1};
}

class ScoreReader {
 public:
  ScoreReader(const Readers& readers, DType dtype) : readers_(readers), dtype_(dtype) {}

  std::optional<Scores> weights(const Value* x) {
    x = skip(x);
    if (x == nullptr) return std::nullopt;
    ops::Guard guard = ops::Guard::None;
    const Value* test = nullptr;
    const Value* unguarded = nullptr;
    if (op<ops::Select>(any(test), equals(0), op<ops::Softmax>() && any(unguarded))(x)) {
      x = unguarded;
      const bool finds_nan = unary(UnaryKind::IsNan, exactly(x))(test);
      read_twice_ = finds_nan ? x : x->producer->input(0);
      guard = finds_nan ? ops::Guard::NanRows : ops::Guard::BlindRows;
      if (!finds_nan && !finds_blind_rows(test, read_twice_)) return std::nullopt;
      if (!is_private(test) || !is_private(x)) return std::nullopt;
    }
    if (produced_by<ops::Slice>(x)) return with_sinks(*x->producer);
    std::optional<Scores> scores = masked(logits_of(x));
    if (scores) scores->guard = guard;
    return scores;
  }

 private:
  /// What `x` is the softmax of, before any subtraction of each row's maximum. Null if it is none.
  const Value* logits_of(const Value* x) {
    const auto* softmax = x != nullptr ? produced_by<ops::Softmax>(x) : nullptr;
    if (softmax == nullptr || softmax->axis != x->rank() - 1) return nullptr;
    x = x->producer->input(0);
    const Value* difference = skip(x);
    const Value* logits = nullptr;
    Axes axes;
    const Pattern top = reduce(ReduceKind::Max, axes, again(logits)) &&
                        where([&](const Value* y) { return is_private(y); });
    if (difference == nullptr || !binary(BinaryKind::Sub, any(logits), top)(difference) ||
        axes != Axes{logits->rank() - 1} || read_twice_ != nullptr) {
      return x;
    }
    return read_twice_ = logits;
  }

  /// The slice must drop the weight of one column that was joined to the scores, at either end.
  std::optional<Scores> with_sinks(const Node& slice) {
    const Value* joined = skip(logits_of(skip(slice.input(0))));
    const auto* concat = joined != nullptr ? produced_by<ops::Concat>(joined) : nullptr;
    if (concat == nullptr || concat->axis != joined->rank() - 1 ||
        joined->producer->inputs.size() != 2 || joined->shape() != slice.input(0)->shape()) {
      return std::nullopt;
    }
    const auto& op = *slice.op.as<ops::Slice>();
    const std::size_t kept = op.starts.back() == 0 ? 0 : 1;
    const Value* sinks = joined->producer->input(1 - kept);
    if (sinks->shape().back() != 1 || op.shape != joined->producer->input(kept)->shape() ||
        op.steps != Shape(op.steps.size(), 1)) {
      return std::nullopt;
    }
    std::optional<Scores> scores = masked(joined->producer->input(kept));
    if (scores) scores->sinks = sinks;
    return scores;
  }

  bool is_private(const Value* x) const { return readers_.count(x) <= (x == read_twice_ ? 2 : 1); }

  /// Looks through reshapes that keep each row, and casts that keep the operands' precision.
  /// Null unless it ends at the result of a node that nothing else reads.
  const Value* skip(const Value* x) {
    while (x != nullptr && steps_left_-- > 0 && x->producer != nullptr && is_private(x) &&
           holds_all_of(x->dtype(), dtype_)) {
      const bool keeps_rows = produced_by<ops::Reshape>(x) && x->rank() > 1 &&
                              end_alike(x->shape(), x->producer->input(0)->shape(), 1);
      if (!keeps_rows && !produced_by<ops::Cast>(x)) return x;
      x = x->producer->input(0);
    }
    return nullptr;
  }

  std::optional<Scores> masked(const Value* x) {
    x = skip(x);
    if (x == nullptr) return std::nullopt;
    std::optional<Scores> scores;
    const Pattern inner = where([&](const Value* operand) {
      return operand->shape() == x->shape() && (scores = masked(operand)).has_value();
    });
    const Value* mask = nullptr;
    double fill = 0;
    const Pattern low = number(fill) && where([&](const Value*) { return fill <= kHidingBias; });
    const auto after = [&](const MaskStep& step) {
      scores->masks.push_back(step);
      return scores;
    };
    if (binary(BinaryKind::Add, inner, any(mask))(x)) return after({mask, x->shape()});
    if (op<ops::Select>(any(mask), low, inner)(x)) return after({mask, x->shape(), fill, true});
    if (op<ops::Select>(any(mask), inner, low)(x)) return after({mask, x->shape(), fill, false});
    return capped(x);
  }

  std::optional<Scores> capped(const Value* x) {
    double factor = 1;
    double step = 1;
    const Value* operand = nullptr;
    const Pattern multiple = scaled(any(operand), step);
    for (x = skip(x); x != nullptr && multiple(x); x = skip(operand)) factor *= step;
    if (x == nullptr) return std::nullopt;
    if (x->producer->op.as<ops::MatMul>()) return Scores{x->producer, factor};
    if (!is<ops::Unary>(*x->producer, UnaryKind::Tanh) || !is_usable_scale(factor)) {
      return std::nullopt;
    }
    // cap * tanh(s * scale) is cap * tanh(s * (scale * cap) / cap).
    const std::optional<Scores> inner = capped(x->producer->input(0));
    if (!inner || inner->softcap != 0) return std::nullopt;
    return Scores{inner->product, inner->scale * factor, factor};
  }

  const Readers& readers_;
  DType dtype_;
  const Value* read_twice_ = nullptr;  // Also by a guard, or for its maximum.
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

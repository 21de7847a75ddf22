#include "ops/loss.h"

#include "ops/indexing.h"

namespace offramp::ops {

const Value* negative_log_likelihood(Builder& b, const Value* scores, const Value* targets,
                                     const LossSettings& settings) {
  require(scores->rank() >= 2 && is_float(scores->dtype()),
          "the scores must be floats for a batch and its classes, but are {}", scores->type);
  require(targets->rank() == scores->rank() - 1 && is_integer(targets->dtype()),
          "the targets {} do not fit the scores {}", targets->type, scores->type);
  for (std::int64_t axis = 0; axis < targets->rank(); ++axis) {
    b.symbols().unify(targets->shape()[axis], scores->shape()[axis == 0 ? 0 : axis + 1],
                      "the extents of the targets and of the scores");
  }

  // An ignored class may be out of range, and the score that stands in for it may be infinite.
  const Value* ignored = nullptr;
  if (settings.ignored_class) {
    ignored = b.equal(b.cast(targets, DType::Int64), b.size(*settings.ignored_class));
  }
  const auto unless_ignored = [&](const Value* x) {
    return ignored != nullptr ? b.select(ignored, 0, x) : x;
  };
  targets = unless_ignored(targets);

  const Value* picked =
      b.call(GatherElements{.axis = 1, .wraps = false}, {scores, b.unsqueeze(targets, {1})});
  const Value* loss = b.unary(UnaryKind::Neg, b.widen(b.squeeze(picked, {1})));
  const Value* weights = b.full(targets->shape(), 1, loss->dtype());
  if (const Value* table = settings.class_weights) {
    require(table->rank() == 1, "the weights must be a vector, but are {}", table->type);
    b.symbols().unify(table->shape()[0], scores->shape()[1], "the counts of weights and classes");
    weights = b.call(Gather{0}, {b.cast(table, loss->dtype()), targets});
    loss = b.mul(loss, weights);
  }
  loss = unless_ignored(loss);

  const auto total = [&](const Value* x) {
    return b.reshape(b.reduce(ReduceKind::Sum, x, axes_between(0, x->rank())), {});
  };
  if (settings.reduction != LossReduction::None) loss = total(loss);
  if (settings.reduction == LossReduction::Mean) loss = b.div(loss, total(unless_ignored(weights)));
  return b.cast(loss, scores->dtype());
}

}  // namespace offramp::ops
